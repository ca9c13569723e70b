"""An agent made before `os.fork`, as under gunicorn's `--preload` or Celery."""

import ctypes
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from soak_workload import Log, audit, open_agent

from turnkeeper import Agent, SessionBusy, StorageError
from turnkeeper.testing import ScriptedModel, call

FORK = multiprocessing.get_context("fork")
USERS = ("ann", "bo", "cy")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def forked(work, *args):
    child = FORK.Process(target=work, args=args, daemon=True)
    child.start()
    return child


def succeeded(*children):
    for child in children:
        child.join(60)
        child.kill()
    return all(child.exitcode == 0 for child in children)


def test_each_worker_reads_its_own_users_data_and_leaves_the_parents_connection_alone(db, make_agent):
    agent = make_agent("Hello.")
    for user in USERS:
        agent.profiles.set([user], user_id=user)

    def read(user):
        assert all(agent.profiles.get(user_id=user) == [user] for _ in range(300))
        agent.close()

    assert succeeded(*[forked(read, user) for user in USERS])
    assert agent.send("Hi").reply == "Hello."


@pytest.mark.parametrize("inherited", [True, False])
def test_a_workers_turns_are_stored_though_the_parent_closes(db, make_agent, inherited):
    parents, step = make_agent(*["Ok."] * 4), FORK.Barrier(2)
    parents.send("0", session_id="s")

    def work():
        agent = parents if inherited else make_agent(*["Ok."] * 3)
        agent.sessions.list()
        step.wait(60)
        step.wait(60)
        for message in "123":
            agent.send(message, session_id="s")

    child = forked(work)
    step.wait(60)
    parents.close()
    step.wait(60)
    assert succeeded(child)
    assert make_agent().sessions.get("s").turns == 4


@pytest.mark.parametrize("model", ["openai/mock", "ollama/mock"])
@pytest.mark.parametrize("inherited", [True, False])
def test_a_worker_has_its_own_connection_to_the_model(model_server, make_agent, model, inherited):
    """The server gives each connection a thread, and answers with that thread's name."""
    model_server.default = lambda body: threading.current_thread().name
    agent = make_agent(model=model)
    parents = {agent.send("Who?").reply for _ in range(2)}

    def ask():
        assert (agent if inherited else make_agent(model=model)).send("Who?").reply not in parents

    assert succeeded(forked(ask))


def test_async_tools_run_on_both_sides_of_a_fork(make_agent):
    async def where():
        return os.getpid()

    def ask():
        assert agent.send("Where?").calls[0].result == str(os.getpid())

    agent = make_agent(*[call("where"), "Ok."] * 2, tools=[where], tool_timeout=10)
    ask()
    assert succeeded(forked(ask))
    ask()


def test_a_child_forked_in_mid_turn_neither_holds_nor_frees_the_lease(db, make_agent):
    def intrude():
        agent.close()
        with pytest.raises(SessionBusy):
            make_agent(wait_seconds=0).send("Me too", session_id="s")

    def compute():
        return succeeded(forked(intrude))

    agent = make_agent(call("compute"), "Ok.", tools=[compute], lease_seconds=60)
    assert agent.send("Go", session_id="s").calls[0].result == "true"


@pytest.mark.slow
def test_forks_while_other_threads_take_turns_harm_neither_side(db, tmp_path):
    log, done = Log(tmp_path / "log"), threading.Event()

    def keep_paying():
        for number in range(10_000):
            if done.is_set():
                return
            agent.send(f"pay p{number}", session_id="s")

    with open_agent(db, log) as agent, ThreadPoolExecutor() as threads:
        agent.send("pay first", session_id="s")
        paying = threads.submit(keep_paying)
        try:
            assert succeeded(*[forked(lambda n: agent.send(f"pay c{n}", session_id=f"c{n}"), n) for n in range(8)])
        finally:
            done.set()
        paying.result()
        assert [fault for fault in audit(agent, log, "s") if " c" not in fault] == []
        assert all(agent.sessions.get(f"c{n}").messages[-1].content == f"done c{n}" for n in range(8))


def test_a_fork_that_skips_pythons_hooks_is_refused(db, make_agent):
    agent = make_agent("Hello.")
    if not (child := ctypes.PyDLL(None).fork()):
        try:
            agent.profiles.get()
        except StorageError as error:
            os._exit(0 if "after the fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert agent.send("Hi").reply == "Hello."


APP = """
import os
from turnkeeper import Agent, ToolContext
from turnkeeper.testing import ScriptedModel, call

async def whose(ctx: ToolContext):
    return agent.profiles.get(user_id=ctx.user_id)[0]

agent = Agent(ScriptedModel(*[call("whose"), "Ok."] * 50), tools=[whose], fold_turns=50)
agent.send("Warm up", user_id="ann")

def app(request, respond):
    user = request["PATH_INFO"][1:]
    turn = agent.send("Whose?", user_id=user, session_id=user)
    respond("200 OK", [])
    return [turn.calls[0].result.encode()]
"""


@pytest.mark.slow
def test_gunicorns_preloaded_workers_keep_users_apart_and_store_every_turn(db, tmp_path):
    (tmp_path / "site_app.py").write_text(APP)
    with Agent(ScriptedModel()) as agent:
        for user in USERS:
            agent.profiles.set([user], user_id=user)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = ["--preload", "--workers=3", "--max-requests=8", "--no-control-socket", f"--bind=fd://{fd}"]
        server = subprocess.Popen([sys.executable, "-m", "gunicorn", *options, "site_app:app"], pass_fds=[fd])
    try:
        with httpx.Client(base_url=url, timeout=90) as client, ThreadPoolExecutor() as threads:
            replies = threads.map(lambda user: {client.get(user).text for _ in range(10)}, USERS)
        assert list(replies) == [{user} for user in USERS]
    finally:
        server.terminate()
        server.wait()
    with Agent(ScriptedModel()) as agent:
        assert [agent.sessions.get(user, user_id=user).turns for user in USERS] == [10] * 3
