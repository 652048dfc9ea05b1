import signal
import termios

from tests.client import desk

DECIDE = "then Enter:"


def test_a_refused_edit_is_asked_again(start, client):
    run = start("run", "desk", desk.PAY, terminal=True)
    for amount in ("lots", "29\x7f"):
        run.reply(DECIDE, "e")
        run.reply("to (Enter keeps", "")
        run.reply("amount (Enter keeps", amount)
        run.reply("[y/n]", "y")
        run.expect("The edited input is refused" if amount == "lots" else "Paid 2 to Ada.")
    assert run.wait() == 0


def test_a_subagents_call_is_denied_at_the_prompt(start, client):
    run = start("run", "desk", desk.DELEGATE, "--id", "parent", terminal=True)
    run.expect(r"Approve pay \(subagent clerk\)")
    run.reply(DECIDE, "d")
    run.reply("Why?", "Not today.")
    assert run.wait() == 0
    assert "Not today." in client.job("parent").output


def test_the_prompt_moves_on_when_someone_else_decides(start, client):
    question = ("ask_user", {"question": "Which?", "options": ["red", "green"]})
    job = client.run(desk.calls(("pay", {"to": "Ada", "amount": 5}), question))
    watch = start("watch", job.id, terminal=True)
    watch.expect(DECIDE)
    client.approve(job.id, "c1")
    watch.reply("A number, or your own answer:", "2")
    assert watch.wait() == 0
    assert client.job(job.id).output == "Paid 5 to Ada. green"


def test_ctrl_c_leaves_the_job_running_and_the_terminal_as_it_was(start, client):
    run = start("run", "desk", "hang", "--id", "hanging", terminal=True)
    run.expect(r"● So far\s+. thinking \(turn 1\) · .* effort high")
    assert not termios.tcgetattr(run.ours)[3] & termios.ECHO
    run.process.send_signal(signal.SIGINT)
    assert run.wait() == 130
    assert termios.tcgetattr(run.ours)[3] & termios.ECHO
    assert "longturn watch hanging" in run.text
    assert client.job("hanging").status == "running"


def test_model_and_tool_text_stays_text(start, client):
    text = "[bold]x[/nothing] :smile: \x1b]0;title\x07 \x9b2J \u202e"
    tools = [("echo", {"text": text}), ("send_to_user", {"text": text})]
    run = start("run", "desk", desk.calls(*tools, ("ask_user", {"question": text})), terminal=True)
    run.reply("Your answer:", "fine")
    assert run.wait() == 0
    assert r"[bold]x[/nothing] :smile: \u001b]0;title\u0007 \u009b2J \u202e" in run.text
    assert not set(run.text) & set("\x1b\x07\x9b\u202e😄")


def test_in_a_pipe_a_watch_waits_for_someone_else(start, client):
    run = start("run", "desk", desk.PAY)
    client.approve(*run.expect(r"longturn approve (\S+) (\S+) ").groups())
    assert run.wait() == 0
