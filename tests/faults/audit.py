"""Holds what callers were told, and what handlers noted, against the tasks as they now stand."""

from collections import Counter, defaultdict

from a2a_aio import Message, Role, TaskState
from tests.faults.agent import FOR_SUB_AGENT, text_of, without_takes

RUNNING = (TaskState.SUBMITTED, TaskState.WORKING)
# Each reason for which a fault may fail a task.
EXCUSES = ("stopped unexpectedly", "could not store", "shut down", "does not have its outcome")


def violations(callers, runs, heard, tasks, is_durable=False):
    """Yields a line for each broken guarantee. `tasks` is all that the store has, by id."""
    starts = Counter(name for name, _, _ in runs)
    stored = Counter(message.text for task in tasks.values() for message in _from_user(task))
    answered = {sent.message.task_id for sent in callers.sent}
    for task in tasks.values():
        yield from (f"task {task.id} {fault}" for fault in _faults_of_task(task))
        is_helper = FOR_SUB_AGENT in task.history[0].text if task.history else False
        if task.state is TaskState.CANCELED and not (task.id in callers.canceling or is_helper):
            yield f"task {task.id} was canceled by no one"
    for sent in callers.sent:
        faults = list(_faults_of_streams(sent))
        if starts[sent.name] > 1 and not is_durable:
            faults.append(f"ran {starts[sent.name]} times")
        if stored[sent.message.text] > 1:
            faults.append("is stored twice")
        if len({_identity(told) for told in sent.told}) > 1:
            faults.append("was answered with two different tasks or replies")
        for told in sent.told:
            if isinstance(told, Message):
                if told.text != sent.name or not starts[sent.name]:
                    faults.append(f"got the reply {told.text!r}")
            elif told.id not in tasks:
                faults.append(f"was given task {told.id}, which is lost")
            else:
                may_move = told.id in answered or told.id in callers.canceling
                faults += _losses(sent, told, tasks[told.id], may_move)
                if sent.has_webhook:
                    faults += _faults_of_webhook(tasks[told.id], heard.get(told.id, []))
        yield from (f"message {sent.name} {fault}" for fault in dict.fromkeys(faults))


def durable_violations(callers, notes, tasks):
    """Yields a line for each further guarantee that a durable handler has broken."""
    for task in tasks.values():
        if task.state is TaskState.FAILED:
            yield f"task {task.id} failed: {task.status.text}"
    helped = Counter(it.history[0].text for it in tasks.values() if it.history)
    yield from (f"{count} tasks began for {text!r}" for text, count in helped.items() if count > 1)
    results, written = {}, defaultdict(dict)
    for kind, note, task_id in notes:
        step, _, result = note.partition("=")
        if kind == "step" and (task_id, step) in results:
            yield f"the step {step} of task {task_id} ran again after it was recorded"
        elif kind == "recorded" and results.setdefault((task_id, step), result) != result:
            yield f"the step {step} of task {task_id} gave two results"
        if kind == "recorded" and not step.endswith("/help"):
            written[task_id][step] = result.replace("_", " ")
    for task in tasks.values():
        is_whole = task.state in (TaskState.COMPLETED, TaskState.INPUT_REQUIRED)
        if is_whole and "".join(_turns(task)) != "".join(written[task.id].values()):
            yield f"task {task.id} holds other text than its steps recorded"
    for sent in callers.sent:
        whole = [text for text, has_failed in sent.streams if not has_failed]
        if whole and not set(whole) <= set(_turns(tasks[sent.told[-1].id])):
            yield f"message {sent.name} streamed other text than is stored"


def lost_by_the_living(runs, tasks, harmed):
    """Yields a line for each task that failed in a process that was never killed or frozen."""
    last_runs = {task_id: (name, pid) for name, task_id, pid in runs}
    for task_id, (name, pid) in last_runs.items():
        task = tasks.get(task_id)
        # A later turn may have begun in another process, and died before its handler started.
        is_last_turn = task and _from_user(task)[-1].text.split()[0] == name
        if is_last_turn and pid not in harmed and "stopped unexpectedly" in task.status.text:
            yield f"task {task_id} failed, although its process {pid} was never harmed"


def _identity(told):
    return told.message_id if isinstance(told, Message) else told.id


def _from_user(task):
    return [message for message in task.history if message.role is Role.USER]


def _turns(task):
    return ["".join(part.text for part in artifact.parts) for artifact in task.artifacts]


def _faults_of_task(task):
    if task.state in RUNNING:
        yield "is left running"
    if task.state is TaskState.FAILED and not any(why in task.status.text for why in EXCUSES):
        yield f"failed for another reason: {task.status.text}"
    whole = "".join(text_of(message.text) for message in _from_user(task))
    text = without_takes("".join(_turns(task)))
    may_be_short = task.state in (TaskState.FAILED, TaskState.CANCELED, *RUNNING)
    if not (whole.startswith(text) if may_be_short else whole == text):
        yield f"is {task.state.label} with the text {text!r}"


def _faults_of_streams(sent):
    whole = text_of(sent.message.text)
    for streamed, has_failed in sent.streams:
        text = without_takes(streamed)
        if not (whole.startswith(text) if has_failed else whole == text):
            yield f"streamed {text!r}, {'then' if has_failed else 'and no'} error"


def _losses(sent, told, task, may_move):
    if sent.message.text not in [message.text for message in _from_user(task)]:
        yield f"is not in the history of its task {task.id}, told as {told.state.label}"
    if told.state.is_final:
        had, has = "".join(_turns(told)), "".join(_turns(task))
        # Chunks are written behind, so a stream may have had more than a failed task keeps.
        may_be_ahead = told.state is TaskState.FAILED and sent.streams
        if told.status != task.status or not (had.startswith(has) if may_be_ahead else had == has):
            yield f"was told {told.state.label} {had!r}; {task.id} is {task.state.label} {has!r}"
    elif told.state.is_paused:
        said = [message.text for message in task.history] + [task.status.text]
        if told.status.text not in said or _turns(task)[: len(told.artifacts)] != _turns(told):
            yield f"lost the question or the output of its task {task.id}"
        if told.status != task.status and not may_move:
            yield f"was left paused, and its task {task.id} is now {task.state.label}"


def _faults_of_webhook(task, states):
    if task.state not in states:
        yield f"has a webhook that never heard that task {task.id} is {task.state.label}"
    if any(state.is_final and state is not task.state for state in states):
        yield f"has a webhook that heard of another end of task {task.id}"
