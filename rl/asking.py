"""Puts questions to a generator, and reads the replies."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from upslope.buffers.records import Attempt, Key, Prompt, Rollout, random_for
from upslope.envs.errors import UserError
from upslope.envs.outcome import Status
from upslope.rl.edits.reader.reasoning import without_reasoning
from upslope.rl.types import Answer, Child, Generator, NoEdit, Question, Reply, Request

FORCED_SHARE = 0.4  # The share of replies that are given a forced prefix, where the edit has some.
QUOTED_CHARS = 3000


def children(
    generator: Generator, questions: Mapping[Key, Question], samples: int, seed: int, done: Collection[int]
) -> Iterator[tuple[list[Child], dict[int, Rollout]]]:
    """Ask each question `samples` times, apart from the ids that are `done`. Yields children and their rollouts."""
    is_valid = isinstance(questions, Mapping) and all(
        isinstance(key, Key) and isinstance(question, Question) for key, question in questions.items()
    )
    if not is_valid or not (questions or done):
        raise UserError(
            "A prompt's `questions` must return a dict from its parents' keys to `Question`, "
            f"but it returned {questions!r:.200}."
        )
    asked = {key.id + n: question for key, question in questions.items() for n in range(samples)}
    for batch in answers(generator, {id: asked[id] for id in asked if id not in done}, seed):
        rollouts = {id: answer.reply.rollout for id, answer in batch.items() if answer.reply.rollout}
        yield [_child(id, asked[id], answer) for id, answer in batch.items()], rollouts


def answers(generator: Generator, questions: Mapping[int, Question], seed: int) -> Iterator[dict[int, Answer]]:
    """Yields answers as they come. Questions whose replies cannot be read go round again while they have tries left."""
    yield {id: question.answer for id, question in questions.items() if question.answer}
    waiting = {id: question for id, question in questions.items() if not question.answer}
    failed: dict[int, Answer] = {}
    while waiting:
        model = next(iter(waiting.values())).generator or generator
        asked = {id: question for id, question in waiting.items() if (question.generator or generator) is model}
        requests = {id: _request(question, id, seed, failed.get(id)) for id, question in asked.items()}
        unanswered = set(asked)
        for replies in model.generate(requests):
            _check(replies, unanswered)
            unanswered -= replies.keys()
            final = {}
            for id, reply in replies.items():
                reply = _with_prefix(reply, requests[id].prompt, asked[id].prompt, model)
                answer = _read(asked[id], reply, id, seed, failed.get(id))
                if answer.value is None and answer.tries < asked[id].tries:
                    failed[id] = answer
                else:
                    final[id] = answer
                    del waiting[id]
            yield final
        if unanswered:
            raise UserError(f"The generator ended without a reply to {len(unanswered)} of its {len(asked)} requests.")


def _check(replies: object, unanswered: Collection[int]) -> None:
    if not isinstance(replies, Mapping) or not all(
        id in unanswered and isinstance(replies[id], Reply) for id in replies
    ):
        raise UserError(
            "A generator's `generate` must yield dicts from its requests' keys to `api.Reply`, each key once, "
            f"but it yielded {replies!r:.200}."
        )


def _request(question: Question, id: int, seed: int, failed: Answer | None) -> Request:
    prompt = question.prompt
    # The name of these random numbers is part of the stored format: another would change how stored runs go on.
    if question.forced_prefixes and (random := random_for(seed, "opener", id)).random() < FORCED_SHARE:
        prompt = prompt._replace(prefill=prompt.prefill + random.choice(question.forced_prefixes))
    if failed:
        quoted = without_reasoning(failed.reply.text).strip()[:QUOTED_CHARS]
        remark = f"Your last answer was:\n{quoted}\n\nIt cannot be used: {failed.error}"
        prompt = prompt._replace(user=f"{prompt.user}\n\n{remark}")
    subject = question.subject or str(id)
    if question.tries > 1:
        subject += f"/{failed.tries if failed else 0}"
    return Request(
        prompt, random_for(seed, question.what, subject).getrandbits(31), question.stop, question.temperature
    )


def _with_prefix(reply: Reply, sent: Prompt, shared: Prompt, generator: Generator) -> Reply:
    """Make a forced prefix part of the reply, so that the model can learn to begin that way by itself."""
    prefix = sent.prefill.removeprefix(shared.prefill)
    if prefix and (rollout := reply.rollout):
        length = generator.size(shared)
        given = rollout.prompt[length:]
        forced = rollout.forced[0] + len(given), rollout.forced[1] + len(given)
        logprobs = [0.0] * len(given) + rollout.logprobs
        rollout = Rollout(rollout.prompt[:length], given + rollout.reply, logprobs, forced, len(given))
        reply = reply._replace(rollout=rollout)
    return reply._replace(text=prefix + reply.text)


def _read(question: Question, reply: Reply, id: int, seed: int, failed: Answer | None) -> Answer:
    tries = 1
    if failed:
        reply, tries = reply._replace(tokens=reply.tokens + failed.reply.tokens), failed.tries + 1
    if reply.failure:
        return Answer(reply, None, reply.failure, tries)
    try:
        return Answer(reply, question.read(reply, random_for(seed, "child", id)), tries=tries)
    except NoEdit as reason:
        return Answer(reply, None, str(reason), tries)


def _child(id: int, question: Question, answer: Answer) -> Child:
    parent, (prompt, prefill, earlier) = question.parent, question.prompt
    child = Attempt(id, parent.task, "reply", parent.id, prompt=prompt, prefill=prefill, earlier=earlier)
    child = replace(child, reply=answer.reply.text, tokens=question.tokens + answer.reply.tokens)
    if answer.value is not None:
        return replace(child, source=answer.value)
    if question.tries == 1:
        return replace(child, status=Status.NO_EDIT, feedback=answer.error)
    return replace(
        child, status=Status.MALFORMED, feedback=f"No {question.what} in {answer.tries} tries: {answer.error}"
    )
