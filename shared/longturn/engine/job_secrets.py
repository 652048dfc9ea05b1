"""Encrypts and decrypts a job's secrets. A subagent has those of its root."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from longturn.core.masking import Mask
from longturn.core.model.state import Job
from longturn.core.model.values import Sealed
from longturn.core.rules.draft import Refusal
from longturn.engine.apply import Engine
from longturn.engine.submissions import NotAccepted
from longturn.service import keyring
from longturn.service.keyring import Cipher
from longturn.store import Store

log = logging.getLogger(__name__)

PAGE_JOBS = 1_000


class Reencrypted(NamedTuple):
    """How many secrets now have the first key, and how many no key could open."""

    done: int
    unreadable: int


def seal(engine: Engine, given: Mapping[str, str] | None) -> Sealed:
    if not given:
        return {}
    if engine.keyring is None:
        detail = f"secrets: there is no key to encrypt them with. {keyring.CURE}"
        raise NotAccepted(Refusal("invalid", "no_secret_key", detail, "secrets"))
    return {name: engine.keyring.secrets.seal(value) for name, value in given.items()}


async def read(engine: Engine, job: Job) -> dict[str, str]:
    """All that can be decrypted."""
    if not (job.secrets or job.parent):
        return {}
    sealed = await engine.store.secrets.of(job.root)
    opened = _opened(engine.keyring.secrets, sealed) if engine.keyring else {}
    if len(opened) < len(sealed):
        log.error("secrets_unreadable", extra={"job": job.id, "cure": keyring.CURE})
    return opened


async def mask_for(engine: Engine, job: Job) -> Mask:
    return Mask(await read(engine, job))


async def reencrypt(store: Store, cipher: Cipher) -> Reencrypted:
    """Encrypt every secret with the first key, so that the others can be dropped."""
    done = unreadable = 0
    after = ""
    while page := await store.secrets.page(after, PAGE_JOBS):
        for job_id, sealed in page.items():
            while sealed:
                opened = _opened(cipher, sealed)
                new = sealed | {name: cipher.seal(value) for name, value in opened.items()}
                if await store.secrets.replace(job_id, sealed, new):
                    done, unreadable = done + len(opened), unreadable + len(sealed) - len(opened)
                    break
                sealed = await store.secrets.of(job_id)
        after = max(page)
    return Reencrypted(done, unreadable)


def _opened(cipher: Cipher, sealed: Sealed) -> dict[str, str]:
    return {name: value for name, each in sealed.items() if (value := cipher.open(each))}
