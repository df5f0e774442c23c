"""The checks. Each is a generator that yields a case, and is sent what came of it."""

import re
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, zip_longest
from typing import Any, TypeAlias

from attrs import evolve
from hypothesis import strategies as st

from sansmcp_core.inspection.shapes import members

from .feeding import feed
from .hints import words_of
from .known import Known
from .player import Played
from .reaching import Search
from .steps import ANSWERS, Step, variables_of
from .values import CannotDrawError, Json, Supplied, Values, draw

Cases: TypeAlias = Generator[list[Step], Played, None]
MISSING = "sansmcp-check-no-such-name"
BATCH = 20  # examples that are drawn at a time, so that no check keeps the others waiting
KEPT = 4  # steps of each tool, prompt or template, for the checks that combine them
READS, MAKES, ADDS, CHANGES, REMOVES = range(5)  # what a call may do to the server's data
MAKING_WORDS = words_of("create make new init write")
REMOVING_WORDS = words_of("delete remove drop clear reset purge rename move merge")
# The server would fetch these, and a client may do so itself. A template that starts with a variable may be one.
ON_THE_WEB = re.compile(r"(?i)(http|ws|ftp)s?://|\{")


class Plan:
    """The checks for what a server has `listed`, and what they have learned so far."""

    def __init__(self, seed: int, examples: int, supply: Callable[[dict[str, Json]], Mapping[str, Supplied]]) -> None:
        """`supply` is given each offer's schema by its name, and returns the user's values for it."""
        self._seed = seed
        self._examples = examples
        self._supply = supply
        self._searches: dict[str, Search] = {}  # by label
        self._simplest: dict[str, Json] = {}
        self._accepted: dict[str, Json] = {}  # by label: the latest arguments that succeeded
        self._given: dict[str, Json] = {}  # by label: the structured content of that success
        self._risks: dict[str, int] = {}  # by label
        self.supplied: Mapping[str, Supplied] = {}
        self.known = Known()
        self.drawing: set[str] = set()  # the checks that have only random cases left
        self._values: dict[str, Values] = {}  # by label
        self._sound: dict[str, list[tuple[Step, Played]]] = {}  # by label: steps that broke no rule, the best first
        self.singles: dict[str, Cases] = {}
        self.combined: dict[str, Cases] = {}  # these build on what the singles have learned
        self.skipped: dict[str, str] = {}

    def values_of(self, step: Step) -> Values | None:
        return self._values.get(step.label)

    def add_offers(self, listed: Mapping[str, list[Any]], why_not: Callable[[Step, Any], str | None]) -> None:
        """A check for each tool, prompt and template, unless `why_not` gives a reason."""
        offers = [(Step("tool", tool.name), tool, tool.input_schema) for tool in listed.get("tools", ())]
        for prompt in listed.get("prompts", ()):
            arguments = [(each.name, bool(each.required), each.description) for each in prompt.arguments or ()]
            offers.append((Step("prompt", prompt.name), prompt, _texts(arguments)))
        for template in listed.get("templates", ()):
            arguments = [(name, True, None) for name in variables_of(template.uri_template)]
            offers.append((Step("template", template.uri_template), template, _texts(arguments)))
        self.supplied = self._supply({step.name: schema for step, _, schema in offers})
        self.known.take_listings(listed)
        self.known.uris = [each.uri for each in listed.get("resources", ()) if not ON_THE_WEB.match(each.uri)]
        reasons: dict[str, str] = {}  # if two tools share a name, a reason against either is one against both
        for step, offer, _ in offers:
            is_on_the_web = step.do == "template" and ON_THE_WEB.match(step.name)
            if (reason := "it is on the web" if is_on_the_web else why_not(step, offer)) is not None:
                reasons[step.label] = reason
        self.skipped |= {label: reason for label, reason in reasons.items() if reason}
        for step, offer, schema in offers:
            self._values[step.label] = values = Values(schema, self.supplied.get(step.name))
            if step.label not in reasons:
                hints = offer.annotations if step.do == "tool" else None
                self._risks[step.label] = _risk(step, hints)
                # What the server has shown is not handed to a tool that may pass it on to the world outside.
                known = Known() if hints and hints.open_world_hint else self.known
                self._searches[step.label] = Search(step, offer.description or "", values, known)
                self.singles[step.label] = self._one_offer(step, values)

    def may_write(self, step: Step) -> bool:
        return self._risks.get(step.label, READS) != READS

    def unreached(self) -> list[str]:
        """The tools, prompts and templates that have yet to succeed."""
        return [label for label in self._searches if label not in self._accepted]

    def searches(self, labels: list[str], *, may_remove: bool) -> Iterator[dict[str, Cases]]:
        """For a first success of each, in the order that best keeps the data for the others."""

        def left(risk: int) -> list[str]:
            """The offers of this risk that have yet to succeed, those with the fewest required arguments first.

            That puts a whole, such as a file, before its parts, which take more arguments to name.
            """
            chosen = (label for label in labels if self._risks[label] == risk and label not in self._accepted)
            return sorted(chosen, key=lambda label: self._values[label].count_required())

        yield {label: self._search(label) for label in left(READS)}
        yield from ({label: self._search(label)} for label in left(MAKES))
        for risk in READS, ADDS, CHANGES:  # the readers again, which now show the names in what has been made
            yield {label: self._search(label) for label in left(risk)}
        if may_remove:
            yield from ({label: self._search(label)} for label in reversed(left(REMOVES)))

    def once_more(self, label: str) -> Cases:
        """The check of one that succeeded only after its first had ended."""
        kind, _, name = label.partition(" ")
        return self._one_offer(Step(kind, name), self._values[label])

    def _search(self, label: str) -> Cases:
        likely: Json = {}
        if (maker := self._maker_for(label)) is not None:  # what it made before may be gone by now
            yield from self._search_from(maker, self._accepted[maker])
            likely = {**self._accepted[maker], **self._given[maker]}
        yield from self._search_from(label, likely)

    def _search_from(self, label: str, likely: Json) -> Cases:
        with suppress(CannotDrawError):  # its own check tells of that
            if label not in self._simplest:
                self._simplest[label] = self._values[label].simplest()
            yield from self._searches[label].cases(self._accepted.get(label, self._simplest[label]), likely)

    def _maker_for(self, label: str) -> str | None:
        """For a tool such as `delete_chart`, one such as `create_chart` that has succeeded."""
        noun = words_of(label.partition(" ")[2]) - REMOVING_WORDS
        makers = (each for each in self._accepted if READS < self._risks[each] < REMOVES and noun < words_of(each))
        return next(makers, None) if noun and self._risks[label] == REMOVES else None

    def add_server(self, listed: Mapping[str, list[Any]], declared: Json) -> None:
        """The checks that are about no one tool, prompt or template."""
        uris = [each.uri for each in listed.get("resources", ())]
        self.skipped |= {f"resource {uri}": "it is on the web" for uri in uris if ON_THE_WEB.match(uri)}
        if uris := [uri for uri in uris if not ON_THE_WEB.match(uri)]:
            self.singles["resources"] = self._resources(uris)
        self.singles["paging"] = each_of(
            [Step("list", name, cursor)] for name in listed for cursor in ({}, {"cursor": MISSING})
        )
        missing = {
            "tools": Step("tool", MISSING),
            "prompts": Step("prompt", MISSING),
            "resources": Step("resource", f"missing://{MISSING}.invalid/a"),
        }
        self.singles["missing names"] = each_of([step] for name, step in missing.items() if name in listed)
        others = [
            Step("ping"),
            Step("listen", uris[0] if uris else ""),
            *[Step("log", "debug")] * ("logging" in declared),
        ]
        self.singles["pings and subscriptions"] = each_of([step] for step in others)
        if "completions" in declared:
            self.singles["completions"] = self._completions()

    def add_combinations(self) -> None:
        combine = self._fixed_then_random
        self.combined = {
            "sequences": combine(
                "sequences", self._fed_pairs, lambda steps: st.lists(steps.map(self._fed), min_size=3, max_size=10)
            ),
            "overlapping calls": combine(
                "overlapping calls",
                lambda: self._each(lambda step: [_overlapping(step)] * 3),
                lambda steps: st.lists(steps.map(_overlapping), min_size=2, max_size=8),
            ),
            "cancellation": combine(
                "cancellation",
                lambda: self._each(lambda step: _cancelling(step, 0)),
                lambda steps: st.builds(_cancelling, steps, st.sampled_from([0, 0.002, 0.02])),
            ),
        }

    def _one_offer(self, bare: Step, values: Values) -> Cases:
        """Examples, then edges and invalid arguments by turns, and then drawn ones. All build on what succeeded."""
        samples, search = values.samples(self._seed), self._searches[bare.label]
        base = self._accepted.get(bare.label)
        valid, invalid = values.edges(samples if base is None else [base, *samples])
        if bare.do != "tool":  # their arguments can only be text
            invalid = [each for each in invalid if all(isinstance(value, str) for value in each.values())]
        examples = search.examples(search.first_guess(samples[0]) if base is None else base)
        edges = (each for pair in zip_longest(valid, invalid) for each in pair if each is not None)
        late_edges = self._edges_of_a_success(bare.label, samples) if base is None else ()
        has_asked, seen = False, set()
        for arguments in chain(examples, edges, late_edges, self._drawn(bare.label)):
            if repr(arguments) in seen:
                continue
            seen.add(repr(arguments))
            played = yield [step := evolve(bare, arguments=arguments)]
            if played.was_asked and not has_asked:
                has_asked = True
                yield from each_of([evolve(step, answer=answer)] for answer in ANSWERS[1:])

    def _edges_of_a_success(self, label: str, samples: list[Json]) -> Iterator[Json]:
        """If one comes only now, the edges so far were refused before they reached the tool's work."""
        if label in self._accepted:
            yield from self._values[label].edges([self._accepted[label], *samples])[0]

    def _drawn(self, label: str) -> Iterator[Json]:
        """Three in four are the latest success with one drawn argument, since whole draws are mostly refused."""
        values = self._values[label]
        self.drawing.add(label)
        draws = (each for seed, count in self._batches() for each in values.draw(seed, count)[1:])
        for turn, drawn in enumerate(draws):
            if turn % 4 != 3 and drawn and label in self._accepted:
                name = [*drawn][(turn - turn // 4) % len(drawn)]
                varied = {**self._accepted[label], name: drawn[name]}
                drawn = varied if values.fits(varied) else drawn
            yield drawn

    def _batches(self) -> Iterator[tuple[int, int]]:
        """A seed and a count for each."""
        for done in range(0, self._examples, BATCH):
            yield hash((self._seed, done)), min(BATCH, self._examples - done)

    def remember(self, check: str, case: list[Step], played: Played) -> None:
        """Keep a step for combining, at once: a slow tool's next turn may come after the combinations have ended."""
        for each, result in played.results:
            self.known.take_result(each, result)
            if each.label in self._searches and self._values[each.label].fits(each.arguments):
                if each.label != check or check not in self._accepted:  # its own later ones are odd, and suit no other
                    self._searches[each.label].learn(each.arguments)
                self._accepted[each.label] = each.arguments
                self._given[each.label] = members(result, "structuredContent")
        step = case[0]
        if check != step.label or step.answer != ANSWERS[0] or not self._values[check].fits(step.arguments):
            return
        if all(each.is_warning and each.rule != "slow" for each in played.violations):
            kept = [*self._sound.get(step.label, ()), (step, played)]
            self._sound[step.label] = sorted(kept, key=lambda each: not each[1].succeeded)[:KEPT]

    def _resources(self, uris: list[str]) -> Cases:
        for start in range(0, len(uris), BATCH):  # a tool may have removed some since they were listed
            yield [Step("list", "resources"), *(Step("resource", uri) for uri in uris[start : start + BATCH])]

    def _completions(self) -> Cases:
        for label, values in self._values.items():
            kind, _, name = label.partition(" ")
            if kind != "tool" and label in self.singles:
                typed = ({"name": argument, "value": text} for argument in values.names for text in ("", "a", "é😀"))
                yield from each_of([Step(f"complete-{kind}", name, each)] for each in typed)

    def _fed_pairs(self) -> Iterator[tuple[Hashable, list[Step]]]:
        """Each step that gives an id before each that takes it, twice over."""
        best = [kept[0] for kept in self._sound.values()]
        for giver, played in best:
            for taker, _ in best:
                if feed(self._values[taker.label], taker.arguments, played.ids) != taker.arguments:
                    yield (giver.label, taker.label), [giver, *[evolve(taker, feed=True)] * 2]

    def _fed(self, step: Step) -> Step:
        return evolve(step, feed=step.label in self._values)

    def _each(self, alone: Callable[[Step], list[Step]]) -> Iterator[tuple[Hashable, list[Step]]]:
        """Each tool, prompt and template `alone`, so that none depends on luck."""
        for label in [*self._sound]:
            yield label, alone(self._sound[label][0][0])

    def _fixed_then_random(
        self,
        check: str,
        fixed: Callable[[], Iterator[tuple[Hashable, list[Step]]]],
        cases: Callable[[st.SearchStrategy[Step]], st.SearchStrategy[list[Step]]],
    ) -> Cases:
        """Each `fixed` case once by its key, and drawn `cases`. A newly sound step has its fixed ones first."""
        tried: set[Hashable] = set()
        offers = 0

        def untried() -> Cases:
            nonlocal offers
            self.drawing.discard(check)
            offers = len(self._sound)
            for key, case in fixed():
                if key not in tried:
                    tried.add(key)
                    yield case

        for seed, count in self._batches():
            yield from untried()
            for case in draw(cases(self._steps()), seed, count):
                while offers < len(self._sound):
                    yield from untried()
                self.drawing.add(check)
                yield case

    def _steps(self) -> st.SearchStrategy[Step]:
        kinds = [st.sampled_from([step for step, _ in kept]) for kept in self._sound.values()]
        return st.one_of(*kinds, st.just(Step("ping")))


def _risk(step: Step, hints: Any) -> int:
    if step.do != "tool" or (hints and hints.read_only_hint):
        return READS
    if words_of(step.name) & REMOVING_WORDS:
        return REMOVES
    if words_of(step.name) & MAKING_WORDS:
        return MAKES
    return ADDS if hints and hints.destructive_hint is False else CHANGES


def each_of(cases: Iterator[list[Step]]) -> Cases:
    for case in cases:  # noqa: UP028  # `yield from` would pass on what is sent
        yield case


def each_to_its_end(cases: Iterator[list[Step]]) -> Cases:
    """A case that the time cut short comes again."""
    for case in cases:
        while (yield case).is_cut_short:
            pass


def _texts(arguments: list[tuple[str, bool, str | None]]) -> Json:
    """The schema of arguments that are all strings. Each has a name, whether it is required, and a description."""
    properties = {name: {"type": "string", "description": text or ""} for name, _, text in arguments}
    schema = {"properties": properties, "required": [name for name, is_required, _ in arguments if is_required]}
    return schema if arguments else {"additionalProperties": False}


def _overlapping(step: Step) -> Step:
    return evolve(step, overlap=True)


def _cancelling(step: Step, seconds: float) -> list[Step]:
    """The server must still work afterwards."""
    return [evolve(step, cancel_after=seconds), step]
