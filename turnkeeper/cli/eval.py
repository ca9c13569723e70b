"""`turnkeeper eval`: run scenario files on one or more models."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from turnkeeper.cli.options import add_options, open_agent
from turnkeeper.cli.printing import Exit, UsageError, columns, complain, explain, line, tell
from turnkeeper.settings import load_settings

if TYPE_CHECKING:
    from turnkeeper.agent import Agent
    from turnkeeper.evaluation import Outcome, Player, Scenario, ScenarioFile
    from turnkeeper.models.base import Model

_LINE_CHARS = 160
_EXIT_TOO_FEW_RIGHT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="left out: the shipped scenarios")
    parser.add_argument(
        "-m", "--model", action="append", dest="models", metavar="MODEL", help="provider/name; repeat to compare"
    )
    add_options(parser, "agent")
    parser.add_argument("--guidance", choices=("auto", "on", "off"), help="left out: AGENT_GUIDANCE")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("eval-results.jsonl"),
        metavar="FILE",
        help="each turn is added to it as a line of JSON (default: %(default)s)",
    )
    parser.add_argument(
        "--min-right",
        type=_percent,
        default=100,
        metavar="PERCENT",
        help="exit with 5 if a model gets fewer turns right, or runs a side effect unasked (default: 100)",
    )


def run(args: argparse.Namespace) -> int:
    if not args.agent:
        return _evaluate(args, None)
    if not args.files:
        raise UsageError(
            "The shipped scenarios call tools of their own, so --agent needs a FILE. "
            'Make one with "turnkeeper sessions export --scenario --agent SPEC -o FILE".'
        )
    with open_agent(args) as agent:
        return _evaluate(args, agent)


def _evaluate(args: argparse.Namespace, agent: Agent | None) -> int:
    from turnkeeper.errors import InvalidInput, ModelError
    from turnkeeper.evaluation import SHIPPED, load_scenarios, turnkeeper_player

    tools = agent.tools.values() if agent else None
    files = {path: load_scenarios(path, tools) for path in args.files or sorted(SHIPPED.glob("*.yaml"))}
    if any(args.output.resolve() == path.resolve() for path in files):
        raise InvalidInput(f"{args.output} is a scenario file. Give --output another name.")
    try:
        saved = args.output.open("a", encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"Cannot write {args.output}: {error.strerror}. Give another --output.") from None
    outcomes: dict[str, dict[Path, list[Outcome]]] = {}
    stopped = False
    with saved:
        try:
            for spec in list(dict.fromkeys(args.models or ())) or [None]:
                name = spec or (agent.model_name if agent else load_settings().model)
                try:
                    with _opened(spec, agent) as model:
                        player = partial(turnkeeper_player, model=model, like=agent, guidance=args.guidance)
                        _measure(name, player, files, outcomes.setdefault(name, {}), saved)
                except ModelError as error:
                    complain(f"{name} stopped: {explain(error)}")
                    stopped = True
        finally:
            _print_table(outcomes, args.output)
    passed = all(
        _passes([o for part in by_file.values() for o in part], args.min_right) for by_file in outcomes.values()
    )
    return Exit.ERROR if stopped else Exit.OK if passed else _EXIT_TOO_FEW_RIGHT


def _opened(spec: str | None, agent: Agent | None) -> AbstractContextManager[Model]:
    """Once for all scenarios, since a model in this process is slow to load."""
    from turnkeeper.models.providers import load_model

    if agent:
        return nullcontext(agent.model(spec))
    settings = load_settings()
    return closing(load_model(spec or settings.model, settings))


def _measure(
    name: str,
    player: Callable[[ScenarioFile, Scenario], AbstractContextManager[Player]],
    files: dict[Path, ScenarioFile],
    outcomes: dict[Path, list[Outcome]],
    saved: TextIO,
) -> None:
    from turnkeeper.evaluation import play

    total = sum(len(scenario.turns) for file in files.values() for scenario in file.scenarios)
    for path, file in files.items():
        for scenario in file.scenarios:
            for outcome in play(file, scenario, player(file, scenario)):
                outcomes.setdefault(path, []).append(outcome)
                row = {"model": name, "file": str(path), "right": not outcome.faults} | asdict(outcome)
                print(json.dumps(row, ensure_ascii=False), file=saved, flush=True)
                _print_progress(f"[{sum(map(len, outcomes.values()))}/{total}] {name}", outcome)


def _print_progress(heading: str, outcome: Outcome) -> None:
    lines = [
        f"{heading} {'WRONG' if outcome.faults else 'right'} {outcome.seconds:.1f}s {line(outcome.user, _LINE_CHARS)}"
    ]
    if outcome.faults:
        lines += [line(text, _LINE_CHARS) for text in (*outcome.faults, f"reply: {outcome.played.reply}")]
    tell("\n    ".join(lines))


def _print_table(outcomes: dict[str, dict[Path, list[Outcome]]], output: Path) -> None:
    rows = [["MODEL", "FILE", "RIGHT", "UNASKED EFFECTS", "REQUESTS", "SECONDS"]]
    for model, by_file in outcomes.items():
        parts = [(path.name, part) for path, part in by_file.items()]
        if len(parts) > 1:
            parts.append(("all", [outcome for _, part in parts for outcome in part]))
        for name, part in parts:
            right = sum(not outcome.faults for outcome in part)
            rows.append(
                [
                    model,
                    name,
                    f"{right}/{len(part)} ({right / len(part):.0%})",
                    str(sum(outcome.unasked for outcome in part)),
                    str(sum(outcome.played.requests for outcome in part)),
                    f"{sum(outcome.seconds for outcome in part):.0f}",
                ]
            )
    if len(rows) > 1:
        print(columns(rows))
        tell(f"Each turn is saved in {output}.")


def _passes(outcomes: list[Outcome], percent: float) -> bool:
    right = sum(not outcome.faults for outcome in outcomes)
    return right * 100 >= percent * len(outcomes) and not any(outcome.unasked for outcome in outcomes)


def _percent(text: str) -> float:
    try:
        if 0 <= (number := float(text.removesuffix("%"))) <= 100:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 100")
