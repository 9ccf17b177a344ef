"""Whether a soup's card still states its record's figures, verdict, status and caveats. Its wording is free."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from huggingface_hub.repocard_data import EvalResult, model_index_to_eval_results
from markdown_it.token import Token

from soup_hub.report import caveats, class_tables, statements, tables, wording
from soup_hub.report.card_file import MARKDOWN, load_metadata, own_block, split_card, unicode_text
from soup_hub.report.cards import finding_in_code
from soup_hub.report.describing import describe_soup
from soup_hub.report.description import Block, Statement, Table, present
from soup_hub.report.metadata import soup_metadata
from soup_hub.report.text import one_line
from soup_hub.report.wording import UNDEFINED
from soup_hub.store.results import members_of
from soup_hub.store.soups import SoupRecord

# Neither a part of a name, such as F1 or cycle-003, nor the level of the intervals.
_FIGURE = r"(?<![\w.])(?<![^\W\d]-)(?!95%)(?:(?<!%)[-+\u2212])?\d+(?:,\d{3})*(?:\.\d+)?"
_FACT = re.compile(rf"\b(?:not? (?:\w+ )?)?(?:clean|leaked|unverified|optimistic|gain|loss|verdict(?!:))\b|{_FIGURE}")
_THRESHOLD_IN_CODE = re.compile(r"^threshold = ([\d.e-]+)", re.MULTILINE)
_CLASSES_IN_CODE = re.compile(r"^finding, other = (.*?)  #", re.MULTILINE)
_LIMITS_IN_CODE = re.compile(r"^limits = (\[.*?\])", re.MULTILINE)
Rows = list[list[str]]


def card_mismatches(card: str, record: SoupRecord, *, recipe_holds: bool = False) -> Iterator[str]:
    """What our part of the card lacks, or states otherwise than the record.

    Its coefficients are compared only if the record's are known to give the weights, as the card may be right.
    """
    card = unicode_text(card)
    body = own_block(card)
    paragraphs, grids = _read(body)

    def missing(blocks: Sequence[Block]) -> Iterator[str]:
        for block in blocks:
            if isinstance(block, tuple):
                width = len(block[0]) - (block[0][-1] == "Coefficient" and not recipe_holds)
                yield from min((list(_table_mismatches(each, block, width)) for each in grids or [[[]]]), key=len)
            elif isinstance(block, Statement) and not any(_states(text, block) for text in paragraphs):
                yield f"what it says of {block.topic}"

    today = [*describe_soup(record, card=True).blocks(), statements.prevalence(record)]
    yield from _metadata_mismatches(load_metadata(split_card(card)[0]), load_metadata(soup_metadata(record)))
    yield from min(list(missing(today)), list(missing(_earlier_card(record))), key=len)
    if (limits := record.limits) and set(_LIMITS_IN_CODE.findall(body)) - {repr([*limits.values])}:
        yield "the limits in its code"
    if rule := record.threshold:
        names = [row.label for row in record.evaluation.model.classes]
        members = members_of(rule.positive, names)
        if set(_THRESHOLD_IN_CODE.findall(body)) - {repr(rule.value)}:
            yield "the threshold in its code"
        if set(_CLASSES_IN_CODE.findall(body)) - {finding_in_code(members, len(names))}:
            yield "the finding in its code"


def _earlier_card(record: SoupRecord) -> list[Block]:
    """What a card from before the marked block states. The record's facts say what it could not yet."""
    evaluation, made = record.evaluation, record.cross_validation
    blocks: list[Block | None] = [
        statements.comparison(evaluation),
        statements.scored_on(evaluation),
        tables.difference_rows(evaluation),
        class_tables.class_rows(evaluation.model),
        tables.cost_rows(record),
    ]
    if made:
        blocks += [tables.fold_rows(record, made), tables.recipe_rows(record)]
    else:
        blocks += [_earlier_ranking(record), statements.selection(record)]
    for each in filter(None, (evaluation, made.test if made else None)):
        blocks += [tables.metric_rows(each, recall=True), class_tables.overall_rows(each)]
        blocks += class_tables.finding_tables(each)
    if record.earlier_intervals:
        return present(*blocks)
    if made:
        blocks += [statements.procedure(made), statements.final_test(made)]
        blocks += [statements.final_model(record, made), statements.fold_spread(record, made)]
    return present(
        *blocks,
        *(each(evaluation) for each in (statements.baseline, statements.finding, statements.diagnoses)),
        *(each(record) for each in (statements.prevalence, statements.probe, statements.temperature)),
        statements.threshold(record.threshold, bool(evaluation.clinical and evaluation.clinical.by_fold)),
        *(caveats.of_soup(record) if record.has_caveats else ()),
    )


def _earlier_ranking(record: SoupRecord) -> Table:
    usable, metric = [item for item in record.candidates if item.rejection is None], record.settings.select_by
    header, rows = tables.ranking_rows(usable, "Ingredient", metric)
    return ["Rank", *header[:-1], "Coefficient"], [
        [
            str(item.rank or UNDEFINED),
            item.name,
            wording.score(item.score, metric),
            *row[2:-1],
            tables.coefficient(item),
        ]
        for item, row in zip(usable, rows, strict=True)
    ]


def _metadata_mismatches(stated: dict, recorded: dict) -> Iterator[str]:
    def results(metadata: dict) -> Iterator[tuple[tuple[str | None, ...], object]]:
        """Each name ends with its caveats, in brackets."""
        for each in _eval_results(metadata.get("model-index")):
            key = each.metric_type, each.dataset_type, each.dataset_config, each.dataset_split
            yield key, (each.metric_value, str(each.metric_name).rpartition(" (")[2])

    scope, found = stated.get("evaluation"), list(results(stated))
    if not isinstance(scope, dict) or not recorded["evaluation"].items() <= scope.items():
        yield "evaluation in its metadata"
    for key, ours in results(recorded):
        same = [theirs for other, theirs in found if other == key]
        if not same or any(theirs != ours for theirs in same):
            yield f"{key[0]} in its metadata"


def _table_mismatches(table: Rows, expected: Table, width: int) -> Iterator[str]:
    """Rows may be added or moved, and columns added on the right. A title may be reworded, but not into another's."""
    header, *rows = ([_plain(cell) for cell in row[:width]] for row in (expected[0], *expected[1]))
    titles = {row[0] for row in rows}

    def same(ours: list[str], theirs: list[str]) -> bool:
        titled = theirs[0] == ours[0] or (theirs[0] not in titles and _facts(theirs[0]) == _facts(ours[0]))
        return titled and theirs[1:width] == ours[1:]

    for row, shown in zip(rows, expected[1], strict=True):
        if not any(same(row, theirs) for theirs in table[1:]):
            yield f"its table row {shown[0]}"
    for theirs in table[1:]:
        if theirs[0] in titles and not any(same(row, theirs) for row in rows):
            yield f"a row {theirs[0]} that is not the record's"
    if any(theirs != ours and theirs in header for ours, theirs in zip(header, table[0], strict=False)):
        yield f"the titles of its table {expected[0][0]}"


def _states(paragraph: str, statement: Statement) -> bool:
    told = iter(_facts(paragraph))
    in_order = all(fact in told for fact in _facts(_plain(str(statement))))
    return in_order and all(_plain(word) in paragraph for word in statement.words)


def _facts(text: str) -> list[str]:
    return _FACT.findall(text)


def _read(markdown: str) -> tuple[list[str], list[Rows]]:
    """The paragraphs, and the tables' cells."""
    paragraphs: list[str] = []
    grids: list[Rows] = []
    for token, following in pairwise(MARKDOWN.parse(markdown)):
        if token.type == "table_open":
            grids.append([])
        elif token.type == "tr_open":
            grids[-1].append([])
        elif token.type in ("th_open", "td_open"):
            grids[-1][-1].append(_shown(following))
        elif following.type == "inline":
            paragraphs.append(_shown(following))
    return paragraphs, grids


def _shown(inline: Token) -> str:
    """What a reader sees: no comment, and nothing that is struck out."""
    text, struck = "", 0
    for token in inline.children or ():
        struck += token.nesting * (token.tag == "s")
        if not struck and token.type not in ("html_inline", "image"):
            text += " " if token.tag == "br" else token.content
    return _plain(text)


def _plain(text: str) -> str:
    return " ".join(one_line(text).lower().split())


def _eval_results(model_index: Any) -> list[EvalResult]:
    """Empty if the `model-index` is malformed."""
    try:
        return model_index_to_eval_results(model_index)[1]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
