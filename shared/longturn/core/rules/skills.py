"""What the model is told of a skill: when it loads one, and again after each summary."""

from longturn.core import limits
from longturn.core.model.definition import LOAD_SKILL, SKILLS_ROOT, AgentSpec, Skill
from longturn.core.model.state import Job

LISTED_FILES = 100


def instructions(agent: AgentSpec, skill: Skill) -> str:
    parts = [f'<skill name="{skill.name}">', skill.body, "</skill>"]
    if skill.files:
        parts.append(f"`{LOAD_SKILL}` reads its files: {file_names(skill)}.")
    if skill.files and any(tool.workspace for tool in agent.tools):
        parts.append(f"The sandbox has them, read-only, in {SKILLS_ROOT}/{skill.name}.")
    return "\n".join(parts)


def file_names(skill: Skill) -> str:
    names = sorted(skill.files, key=lambda name: name.count("/"))
    more = f", and {len(names) - LISTED_FILES} more" if names[LISTED_FILES:] else ""
    return ", ".join(names[:LISTED_FILES]) + more


def restored(job: Job, agent: AgentSpec) -> str:
    """The skills that the job has loaded. If not all fit, the latest do, and the rest are named."""
    kept: list[str] = []
    left_out: list[str] = []
    room = limits.RESTORED_SKILL_CHARS
    for skill in filter(None, map(agent.skill, reversed(job.skills))):
        if len(text := instructions(agent, skill)) <= room:
            kept.insert(0, text)
            room -= len(text)
        else:
            left_out.insert(0, skill.name)
    if kept:
        kept.insert(0, "You have loaded these skills, and they still apply:")
    if left_out:
        kept.append(f"You had also loaded {', '.join(left_out)}. Load again what you still need.")
    return "".join(f"\n\n{part}" for part in kept)
