"""Whether a soup's card still states its record's figures, verdict and status. Its wording is free."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, permutations

from markdown_it.token import Token

from soup_hub.report import caveats, folds, statements, wording
from soup_hub.report import clinical_tables as clinical
from soup_hub.report.metadata import soup_metadata
from soup_hub.report.parsing import FIGURE, MARKDOWN, eval_results, figures, load_metadata, split_card, unicode_text
from soup_hub.report.text import one_line
from soup_hub.store.results import Evaluation
from soup_hub.store.soups import SoupRecord

# Beside the splits' names, "image" and "optimistic", these are the words that no release may change.
_STATUS = re.compile(r"\b(?:not )?(?:clean|leaked|unverified)\b")
_VERDICT = re.compile(r"\b(?:not? (?:\w+ )?)?(?:gain|loss)\b|\bno verdict\b")
_THRESHOLD_IN_CODE = re.compile(r"^threshold = ([\d.e-]+)", re.MULTILINE)
_METRIC_WORDS = {"accuracy": [], "balanced-accuracy": ["balanced"], "roc-auc": ["auc"], "f1": ["f1"]}

Row = Sequence[str]
Title = tuple[str, str, object]  # ours, the card's, and the figures that it stands over


def card_mismatches(card: str, record: SoupRecord, *, recipe_holds: bool = False) -> Iterator[str]:
    """What the card lacks, or states otherwise than the record.

    Its coefficients are compared only if the record's are known to give the weights, as the card may be right.
    """
    metadata, body = split_card(unicode_text(card))
    paragraphs, tables = _read(body)
    evaluation = record.evaluation
    yield from _metadata_mismatches(load_metadata(metadata), load_metadata(soup_metadata(record)))
    made = record.cross_validation
    header, ingredients = folds.recipe_rows(record) if made else wording.ingredient_rows(record)
    of_folds = [folds.fold_rows(record), *folds.tested_tables(made)] if made else []
    for expected, name_column in (
        (wording.metric_rows(evaluation), None),
        (wording.difference_rows(evaluation), None),
        (wording.class_rows(evaluation.model), 1),
        ((header if recipe_holds else header[:-1], ingredients), 1),
        (wording.cost_rows(record), None),
        (clinical.overall_rows(evaluation), None),
        *((table, 1) for table in clinical.finding_tables(evaluation)),
        *((table, 1 if table[0][1] == "Finding" else None) for table in of_folds),
    ):
        if expected[1]:
            faults = (list(_table_mismatches(table, expected, name_column)) for table in tables or [[[]]])
            yield from min(faults, key=len)
    if not _states_verdict(paragraphs, evaluation):
        yield "its verdict"
    if not _states_scope(paragraphs, evaluation):
        yield "what it says was scored"
    said = [*(folds if made else statements).of_card(record).values()]
    said += caveats.of_soup(record) if record.has_caveats else [statements.baseline(evaluation)]
    for statement in [] if record.old_verdict else filter(None, said):
        if not _states(paragraphs, statement):
            yield f"what it says of {statement.topic}"
    if record.threshold and set(_THRESHOLD_IN_CODE.findall(body)) - {repr(record.threshold.value)}:
        yield "the threshold in its code"
    selection = _stating([record.validation_samples], [record.settings.split], paragraphs, _STATUS)
    statuses = [status for text, _ in selection for status in _STATUS.findall(text)]
    if not (made or evaluation.used_for_selection) and record.validation_status not in statuses:
        yield "what it says the ingredients were scored on"


def _metadata_mismatches(stated: dict, recorded: dict) -> Iterator[str]:
    scope = stated.get("evaluation")
    if not isinstance(scope, dict) or not recorded["evaluation"].items() <= scope.items():
        yield "evaluation in its metadata"
    results, titles = eval_results(stated.get("model-index")), list[Title]()
    for ours in eval_results(recorded["model-index"]):
        key = ours.dataset_type, ours.dataset_config, ours.dataset_split, ours.metric_type
        same = [r for r in results if (r.dataset_type, r.dataset_config, r.dataset_split, r.metric_type) == key]
        title, _, flaws = str(ours.metric_name).lower().rpartition(" (")
        names = [str(result.metric_name).lower() for result in same]
        titles += [(title, name.rpartition(" (")[0], ours.metric_value) for name in names[:1]]
        if not same or any(
            result.metric_value != ours.metric_value
            or _STATUS.findall(name)[-1:] != _STATUS.findall(flaws)
            or not _words(flaws) <= _words(name)
            for result, name in zip(same, names, strict=True)
        ):
            yield f"{ours.metric_type} in its metadata"
    if _mixed_up(titles):
        yield "the metrics' names in its metadata"


def _table_mismatches(table: list[list[str]], expected: wording.Table, name_column: int | None) -> Iterator[str]:
    """Rows are known by their figures, in any order. Rows may be added, and columns on the right."""
    header, rows = expected
    first = 0 if name_column else 1  # the first column of figures; one before it holds the rows' titles
    columns = [column for column in range(first, len(header)) if column != name_column]

    def facts(row: Row) -> tuple[object, ...]:
        return tuple(
            (*figures(row[column]), *map(_verdict, _VERDICT.findall(row[column])))
            for column in columns
            if column < len(row)
        )

    unused = defaultdict(list)
    for row in table[1:]:
        unused[facts(row)].append(row)
    titles: list[Title] = []
    for row in rows:
        name = _plain(row[name_column or 0])
        candidates = [each for each in unused[facts(row)] if not name_column or name in each[name_column]]
        if candidates:
            found = max(candidates, key=lambda each: each[0] == name)
            unused[facts(row)].remove(found)
            titles += [] if name_column else [(name, found[0], facts(row))]
        elif any(facts(row)):
            yield f"its table row {row[name_column or 0]}"
    # An added row may not give other figures under a title of ours.
    ours = {} if name_column else {_plain(row[0]): facts(row) for row in rows}
    for stated, added in unused.items():
        yield from (f"its table row {row[0]}" for row in added if any(stated) and ours.get(row[0], stated) != stated)
    headings = [
        (_plain(title), stated, [row[column] for row in rows])
        for column, (title, stated) in enumerate(zip(header, table[0], strict=False))
    ]
    if _mixed_up(titles) or _mixed_up(headings):
        yield f"the titles of its table {header[0]}"


def _mixed_up(titles: Sequence[Title]) -> bool:
    """A title may be reworded, but may not become another's, or trade its telling words with another."""
    uses = Counter(word for ours, _, _ in titles for word in _words(ours))

    def means(stated: str, ours: str) -> bool:
        return any(uses[word] == 1 for word in _words(stated) & _words(ours))

    return any(
        stated_a == b or (means(stated_a, b) > means(stated_a, a) and means(stated_b, a) > means(stated_b, b))
        for (a, stated_a, figures_a), (b, stated_b, figures_b) in permutations(titles, 2)
        if figures_a != figures_b
    )


def _states_verdict(paragraphs: list[str], evaluation: Evaluation) -> bool:
    difference, rival = evaluation.versus_best_single, evaluation.best_single
    metric = evaluation.select_by
    soup = figures(wording.score_of(evaluation.model, metric))
    if difference is None or rival is None:
        return any(_stating(soup, [], paragraphs, _VERDICT))
    single = figures(wording.score_of(rival, metric))
    ends = (difference.interval.low, difference.interval.high) if difference.interval else ()
    gap = figures(" ".join(wording.change(value, metric) for value in (difference.value, *ends)))

    def agrees(text: str) -> bool:
        told = [next(iter(figures(word)), word) for word in re.findall(rf"soup|single|{FIGURE.pattern}", text)]
        swapped = soup != single and _in_order(["single", *soup, "soup", *single], told)
        return (
            (_in_order([*soup, *single], told) and not swapped) or _in_order(["single", *single, "soup", *soup], told)
        ) and _in_order(gap, told)

    verdict = _verdict(difference.verdict or "no verdict")
    return any(
        agrees(text)
        and verdict in map(_verdict, said)
        and (evaluation.status == "clean" or not difference.verdict or evaluation.status in _STATUS.findall(text))
        for text, said in _stating([*soup, *single, *gap], _METRIC_WORDS[metric], paragraphs, _VERDICT)
    )


def _states_scope(paragraphs: list[str], evaluation: Evaluation) -> bool:
    counts = [evaluation.samples, *([evaluation.groups] if evaluation.group_column and evaluation.groups else [])]
    words = [evaluation.split, *([] if evaluation.group_column else ["image"])]
    return any(
        evaluation.status in said
        and ("optimistic" in text or not evaluation.used_for_selection)
        and Counter([*counts, *filter(None, (evaluation.left_out, evaluation.unlabelled))]) <= Counter(figures(text))
        and all(_plain(label) in text for label in evaluation.missing_classes)
        for text, said in _stating(counts, words, paragraphs, _STATUS)
    )


def _states(paragraphs: list[str], statement: statements.Statement) -> bool:
    wanted = figures(_plain(str(statement)))
    return any(
        _in_order(wanted, figures(text)) and all(_plain(word) in text for word in statement.words)
        for text in paragraphs
    )


def _stating(
    numbers: Sequence[float], words: list[str], paragraphs: list[str], term: re.Pattern[str]
) -> Iterator[tuple[str, list[str]]]:
    """Each paragraph with these numbers and words, and its `term`s or, if it has none, the one beside it."""
    for index, text in enumerate(paragraphs):
        if Counter(numbers) <= Counter(figures(text)) and _words(" ".join(words)) <= _words(text):
            beside = term.findall(" ".join(paragraphs[max(0, index - 1) : index + 2]))
            yield text, term.findall(text) or (beside if len(set(beside)) == 1 else [])


def _verdict(words: str) -> str:
    return re.sub(r"^not? .*gain$", "no gain", words)


def _in_order(wanted: Iterable[object], told: Iterable[object]) -> bool:
    rest = iter(told)
    return all(item in rest for item in wanted)


def _read(markdown: str) -> tuple[list[str], list[list[list[str]]]]:
    """The paragraphs, of which a heading or a list is one, and the tables' cells."""
    paragraphs: list[str] = []
    tables: list[list[list[str]]] = []
    for token, following in pairwise(MARKDOWN.parse(markdown)):
        if token.level == 0 and token.nesting == 1:
            paragraphs.append("")
        if token.type == "table_open":
            tables.append([])
        elif token.type == "tr_open":
            tables[-1].append([])
        elif token.type in ("th_open", "td_open"):
            tables[-1][-1].append(_shown(following))
        elif following.type == "inline":
            paragraphs[-1] += f" {_shown(following)}"
    return paragraphs, tables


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


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))
