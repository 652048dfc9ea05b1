from tests.deploy.image import stages
from tests.deploy.programs import ROOT, output, run


def test_the_build_context_is_what_the_dockerfile_copies_and_no_more():
    patterns = [
        line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"
    ]
    copies = [rest.split()[:-1] for keyword, rest in stages()[0] if keyword == "COPY"]
    assert patterns[0] == "*"
    assert {p[1:] for p in patterns if p[0] == "!"} == {name for names in copies for name in names}


def test_the_image_runs_as_a_numbered_user_that_is_not_root():
    _, base, sandbox, default = map(dict, stages())
    assert default == {"FROM": "base"}
    for stage in (base, sandbox):
        assert all(int(number) > 0 for number in stage["USER"].split(":"))


def test_the_image_has_the_extras_and_no_tools_of_development(image_programs, tmp_path):
    listed = run(image_programs / "pip", "freeze", "--disable-pip-version-check", home=tmp_path)
    installed = {line.split("==")[0] for line in output(listed).splitlines()}
    assert {"apprise", "opentelemetry-sdk"} <= installed
    assert not {"pytest", "uv", "hatchling"} & installed
