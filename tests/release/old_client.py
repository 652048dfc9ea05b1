"""A program that is written against release 0.1's client. It is run with that release's code."""

import sys

import longturn
from longturn import Client

assert not hasattr(longturn, "Pending"), "this is not release 0.1"

with Client(sys.argv[1]) as client:
    job = client.wait(client.submit("agent", "Go.").id)
    assert [wait.job for wait in client.inbox().items] == [job.id]
    client.approve(job.id, job.waiting_on[0].call_id)
    assert client.wait(job.id).status == "completed"
    client.send(job.id, "And then?")
    print(client.wait(job.id).output)
    print(*(event.type for event in client.events(job.id)))
    print(*(each.status for each in client.jobs().jobs), *(each.name for each in client.agents()))
