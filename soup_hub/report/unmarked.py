"""The fingerprints for a card that has none: one written by 0.1.0, or one whose last comment was deleted.

The tables below are 0.1.0's text, and the findings of later cards, which must not outlive their soup. They may grow,
but never lose a line. `{a;b}` is a choice, and `{name}` is in `_FIELDS`.
"""

import re
from functools import cache
from itertools import groupby

from soup_hub.report import added_metadata
from soup_hub.report.parsing import FIGURE, unicode_text
from soup_hub.report.passages import Passage, fingerprint, passages, quote_fingerprint

_NUMBER = r"(?:[-+]?\d[\d,.]*(?:e[-+]\d+)?%?|n/a)"
_FIELDS = {
    "n": _NUMBER,
    "numbers": rf"{_NUMBER}(?:(?:, | x ){_NUMBER})*",
    "estimates": rf"(?:{_NUMBER}(?: \({_NUMBER} to {_NUMBER}\))? \| ?)+",
    "word": r"\S+",
    "name": "[a-z0-9_]+",
    "code": "`[^`]+`",
    "sizes": r"(?:[\d,]+ \w+(?:, )?)+",
    "text": r"(?:[^|\\]|\\.)*",
    "s": "s?",
    "scope": r"(?:all of the data|the \w+ split|out-of-fold predictions)",
    "status": "(?:clean|leaked|unverified)",
    "metric": "(?i:accuracy|balanced accuracy|ROC-AUC|F1)",
    "verdict": "(?:gain|loss|no demonstrated gain|no verdict)",
    "flags": r"(?:--(?:dataset|dataset-config|group-column|split-seed) (?:'[^']*'|\S+) )+",
}
_PROSE = """
# {name} {soup;encoder;training run}
## {Results;Use it;Ingredients;Method;Inference cost;Preprocessing;Verify it;Licence and intended use}
## {Snapshots;Fine-tune from it;Brew them;Use a snapshot;Data;Settings}
### {By class;Rejected}
![Confusion matrix](confusion.png)
![ROC curves](roc.png)
![Accuracy against {diversity](diversity;soup size](soup-size}.png)
A {code} classifier with {n} classes.
A {code} classifier with {n} classes, for {code}.
It is a model soup: one model whose weights blend those of {n} ingredients, out of {n} ranked.
**This is a soup of one:** {text} was shipped, although the best single ingredient on validation is {text}.
**This is a soup of one:** the best single ingredient, {text}, was shipped because {no other was usable;of `--top`}.
**This is a soup of one:** the best single ingredient, {text}, won on validation and was shipped.
{;**}For research use only.{;**}
**{No verdict;Verdict: gain;Verdict: loss;Verdict: no demonstrated gain}.{;**}
**Verdict: {verdict}, on {;leaked ;unverified }{;figures;figures from }{;the samples that chose the soup}.{;**}
The soup's accuracy is {n} and its best single ingredient's is {n}, a difference of {n} points.
The soup's accuracy is {n} and its best single ingredient's is {n}, a difference of {n} points \
(95% interval {n} to {n}).**
There is no interval, because it would mislead with only {text} to resample (it takes ten).**
Scored on {scope}: {n} sample{s} in {n} group{s} by {text}.
Scored on {scope}: {n} sample{s}, split by image, so one patient's images may be in several splits.
The figures are {status}.
Training hashes show that no model was trained on these samples.
Training hashes show that no model was trained on these samples, nor any sample of the same {text}.
{n} of these samples, or their patients, were seen in training or selection.
A model has no training record, or withholds it, so it may have seen these samples.
A model's training record has no hash in common with this data, which may be new to it or its training images saved \
again.
A model's training record has few hashes in common with this data, so the rest may be its training images saved again.
Part of a model's training cannot be checked against these samples or their patients.
These samples also chose the model, so the figures are optimistic.
Left out: {n} sample{s} seen in training or selection, or from a patient who was.
Not scored: {n} unlabelled sample{s}.
Classes missing from this split, and so untested: {text}.
Brackets hold 95% bootstrap intervals, which resample whole groups by {text}.
Brackets hold 95% bootstrap intervals, which resample images, and are too narrow if patients gave several each.
They are widened where the sample is too small for resampling alone.
There are no intervals: with fewer than ten {groups;samples} to resample, they would mislead.
The soup's figures come from the saved files, reloaded through timm, in float32.
The best single ingredient, {text}, was picked on validation.
Only the soup has refreshed BatchNorm statistics.
A refresh can help any snapshot, so a gain may be due to it and not to averaging.
The ensemble averages the outputs of the soup's ingredients.
Precision, recall, F1 and ROC-AUC are means over the classes that the split holds.
The accuracy by group is the mean of each group's own accuracy.
A gain or a loss is declared only where the interval excludes zero.
Scored on {n} sample{s} of the {word} split.
These figures are **{status}**, and they chose the soup, so they are optimistic.
Diversity is high for a model that is right where the others disagree with it.
Rows in bold are in the soup.
The recipe also draws on the shared start, {text}, pinned to {text}.
Its coefficient: {text}.
{text} ({code}), with candidates ranked by {code}.
{text} ({code}), with candidates ranked by {code} and `--top` set to {word}.
Reference: "A Histopathological Image Classification Method Based on Model Fusion in the Weight Space".
Reference: Wortsman et al., "Model soups: averaging weights of multiple fine-tuned models improves accuracy without \
increasing inference time", ICML 2022.
Reference: {After Sanjeev;After Li;Jang} et al., "{FissionFusion:;Learning Scalable;Model Stock:} {text}", 2024.
The model has no BatchNorm statistics.
BatchNorm statistics {were refreshed on training data after blending;are averaged from the ingredients' own}.
Data set: {code}.
Data set: {code}, configuration {text}.
The data set is not on the Hub; `DATA` in the commands stands for its folder.
Samples: {sizes}.
Splits that the data did not come with were cut by {text}, keeping each group whole, with split seed {n}.
The data was **split by image** (split seed {n}).
If one patient gave several images, they may be in several splits, and scores then overstate those on new patients.
Besides the label, the cut balances {text}.
The test split is {n} whole site{s}, by {text}.
This is fold {n} of {n}, counted from 0.
Some of the training that led to these weights has no record, so it may have included validation or test samples.
Forward time in float32, measured on {text}.
Volumes of {numbers} voxels are turned to the closest canonical (RAS) orientation.
Voxels that are not finite become 0, and each volume is z-scored by its own mean and standard deviation.
Nothing is resampled or registered.
`soup-hub predict` applies the same steps to more kinds of file than the snippet does, such as 8-bit TIFF with a page \
for each channel.
```sh soup-hub verify {word} ```
This rebuilds the weights from the recipe in `soup.json` and compares them with the published ones.
With `--dataset {word}` it also recomputes the figures above.
Some ingredients were local: add their folders or files to the command, and they are matched by digest.
- {SHA-256 of the weights;Digest of the scored data}: {word}
- Versions: soup_hub {word}, timm {word}, torch {word}, accelerate {word}
Licence: {code}.
Every known licence of the models and data it was made from is the same.
The known licences of the models and data it was made from are {text}.
No licence is stated{;, and none is known for the models and data it was made from}.
This model is not a medical device and has not been clinically validated.
Do not use it to diagnose or treat anyone.
Its scores may not hold for other hospitals, scanners, stains or populations.
Snapshots of a {code} encoder, pretrained by soup_hub with the age-aware contrastive loss.
They classify nothing and have no accuracy: they are starts for `soup-hub train --encoder`, not ingredients of a soup.
Snapshots of a {code} classifier with {n} classes, trained by soup_hub as ingredients for a model soup.
The run left from {;local weights with the SHA-256 }{code}.
The run left from random weights.
None yet.
Before the `@` goes the run's repo, or its folder.
`LABELLED_DATA` is the data to classify.
Validation scores are for choosing among snapshots, so the best of them is optimistic.
A start is not an ingredient.
```sh soup-hub brew {word} {flags}--output ../soup ```
Runs mix well only if they share a start.
To add ingredients, leave from this run's, with another seed:
```sh soup-hub train --model {word} {flags}--seed {n} --output runs/next ```
```sh soup-hub train --model {word} --encoder {word} --dataset LABELLED_DATA --output runs/next ```
On the Hub this loads the latest snapshot.
In a run folder, run it inside a snapshot's folder.
Each snapshot is a tag on the Hub, so `timm.create_model("hf-hub:{word}", pretrained=True)` loads that one.
### Clinical figures
![{Precision against recall](precision-recall;Reliability diagram](reliability}.png)
**{;In the test of these weights: }{Never found;Mostly taken for;The site predicts;The score is;The threshold}{text}.**
{On these samples, the;Within sites, the model's;Its sensitivity for;That is too few to rely;Alone it gives a} {text}.
{At the folds';On the samples that they learned from,;The interval holds the aim,;The likely cause is swapped} {text}.
At {n} they reach the aim on those, which flatter them.
Balanced accuracy is {n}, where guessing gives {n}.
The majority-class baseline, always answering {text}.
**The linear probe won and was shipped: {text}.**
On validation, the linear probe's {metric} is {n} and the fine-tuned soup's is {n}.
The soup's {metric} is {n} and its best single ingredient's is {n}, a difference of {n}{text}.
For the finding {text}, image by image, sensitivity is {text}.
At a threshold that aims for {n}, sensitivity is {text}.
From their pooled images, {n} of {n} {word} are diagnosed rightly{text}.
- The threshold calls an image {text} where that probability is at least {n}.
It aims for a sensitivity of {n} on images, and was picked on {text}.
- A temperature of {n}, fitted on held-out samples, {text}.
- No temperature is folded into the head, as none measurably helped on held-out samples.
By the same rule, the models beside it got these temperatures: {text}.
These weights {are the;come from one more run on all samples:} {text}.
Their ingredients were not trained on {n} sample{s} of the folds.
**Not shipped, as it collapsed: {text}.**
They come from each of {n} {folds;sites} being scored by a soup that was trained and chosen without it.
These weights were tested on {n} sample{s} in no fold ({status}).
{metric} is {n}{ (95% interval;, with no interval:} {text}.
Between {n} {folds;sites}, {metric} runs from {text}.
Training hashes show that no fold was trained on the samples that it scored or their copies{text}.
Some lack a class, and their scores are over the classes that they hold.
- A temperature of {n}, from the out-of-fold predictions, is folded into the head.
- No temperature is folded into the head, as none measurably helped on the out-of-fold predictions.
"""
# Each table's header, and then its rows. `{extra}` stands for the metrics that the metadata lists.
_TABLES = """
| Metric | Soup |{; Best single | Ensemble |}{; Linear probe |}
| {Accuracy;Balanced accuracy;Precision;Recall;F1;ROC-AUC;Loss;Calibration error;Patient-level accuracy} | {estimates}
| Group-level accuracy (by {text}) | {estimates}
| Image accuracy, averaged by {text} | {estimates}
| {extra} | {estimates}

| Paired difference in {metric} | {Points;Difference} | 95% interval | Verdict |
| Soup minus {best single;ensemble;linear probe} | {n} | {text} | {verdict} |

| No. | Class | Samples | Precision | Recall | F1 | ROC-AUC |
| {n} | {text} | {n} | {word} | {word} | {word} | {word} |

| Decided | Right | Accuracy | Balanced accuracy | ROC-AUC |
| {word} {arg max;threshold} | {n} of {estimates}

| Decision | Finding | Images with it | Sensitivity | Specificity | PPV | NPV | Average precision |
| {Arg max;Threshold} | {text} | {n} of {estimates}

| Decision | Finding | {Patient;Slide;Lesion;Group}s with it | Sensitivity | Specificity | PPV | NPV | \
Average precision |
| {Arg max;Threshold} | {text} | {n} of {estimates}

| Rank | Ingredient | {metric} | Diversity | {metric} rank | Diversity rank | Rank sum | Front | Coefficient | \
Pinned to |
| {n} | {text} | {estimates}{text}| {text} |

| {Fold;Site} | Samples | {word} | Classes | Ingredients | {metric} | Best single | Linear probe |
| {n} | {n} | {n} | {n} | {word} | {estimates}

| No. | Ingredient | Coefficient |
| {n} | {word} | {n} |

| Candidate | Reason |
| {text} | {text} |

| Model | Forward passes | Parameters | Milliseconds a sample |
| {Soup;Ensemble} | {estimates}

| Step | Value |
| {Fit;Grid;Shape;Resampling;Intensity;Voxels that are not finite;A few voxels far beyond all others} | {text} |
| Decoding | EXIF rotation applied, transparency laid on white, 8 bits a channel |
| White, in {integer images deeper than 8 bits;floating-point images} | {text} |
| {Input (channels x height x width);Mean;Standard deviation} | {numbers} |
| Resizing | {word}, crop mode {word}, crop fraction {n} |

| Snapshot | Epoch | Last rate | Training loss |{; Validation accuracy |} Validation loss |
| Snapshot | Epoch | Last rate | Training loss | Validation {word} | Validation accuracy | Validation loss |
| `{word}` | {estimates}

| Setting | Value |
| {Optimiser;Schedule;Peak rate;Lowest rate;Length;Seed;Legs;Trained;Batch size;Gradient accumulation} | {text} |
| {Processes;Mixed precision;RandAugment;Flips and right-angle rotations;Stain jitter;Contrastive loss} | {text} |
| Tilts, zooms and shifts | {text} |
| Loss | cross-entropy{text} |
| Versions | {text} |
"""
_METADATA = """
library_name: timm
{pipeline_tag;tags}: image-{classification;feature-extraction}
tags: {timm;soup-hub-run;soup-hub-soup}
tags: soup-hub-arch-{word}
base_model_relation: {merge;finetune}
evaluation: {split;samples;status;split_by;used_for_selection}
"""
# The fingerprints of every form of the Python snippet, without what `_VARIABLE` matches.
_SNIPPETS = """
25dj7jt 3e5jcnn 42dztmn 4xtv64x 5ju4d5d aywhonj bdu2z7x cnosqid degrbco dvpkeye fgmi62h fukme3g gr2vi4g h542e7d
jdnhxus jo3na2q kf4x43y l5yk52f lj72plw or7jyjo palw6gr qrmbxpq ra3lew5 u6uxu2r yb5ap6p z42iqxd zjogbcp
6dzhtcn 6vpsjbo hgxyl6p jf3szzt kph7n6f pdi3qu5
"""
_VARIABLE = re.compile(r'"(local-dir:\.|hf-hub:[^"]+)"|(?<=white = )\S+|(?<="f" else )\S+')


def marks(metadata: str, body: str, new_metadata: str, new_passages: list[str]) -> list[str]:
    """Of what is 0.1.0's text, or differs from a passage of the new card in its numbers alone."""
    new = set(map(_without_numbers, new_passages))

    def is_ours(text: str) -> bool:
        snippet = fingerprint(_VARIABLE.sub("", text)) in _SNIPPETS.split()
        return _is_whole(text) and (snippet or _matches(_PROSE, text) or _without_numbers(text) in new)

    found = passages(body, is_ours)
    outside_code = [each for each in found if each.kind != "fence" or each.text.startswith("```")]
    ours = [passage for passage in outside_code if not passage.head and is_ours(passage.text)]
    entries = added_metadata.entries(new_metadata) | added_metadata.entries(metadata)
    results = {name: item for name, item in entries.items() if _is_our_result(item)}
    extra = "{" + ";".join(re.sub(r"[{};]", "", str(result.metric_type)) for result in results.values()) + "}"
    tables = [list(group) for _, group in groupby((each for each in found if each.head), lambda each: each.block)]
    for patterns in _TABLES.replace("{extra}", extra).strip().split("\n\n"):
        # The user may have a table with the same header.
        rows = max((_our_rows(table, patterns) for table in tables), key=len, default=[])
        ours += rows
    ours.sort(key=lambda passage: passage.block)

    text = unicode_text("".join(passage.text for passage in ours))
    found_marks = [
        *(passage.fingerprint for passage in ours),
        *(fingerprint(name) for name in entries if name in results or _is_our_entry(name, text)),
        *(quote_fingerprint(FIGURE.findall(passage.text)) for passage in ours if passage.kind != "fence"),
    ]
    return list(dict.fromkeys(filter(None, found_marks)))


def _our_rows(table: list[Passage], patterns: str) -> list[Passage]:
    header, _, rows = patterns.partition("\n")
    if not _matches(header, table[0].text.partition("\n")[0]):
        return []
    return [table[0], *(row for row in table[1:] if _matches(rows, row.text))]


def _is_our_result(entry: object) -> bool:
    return _matches("{text} ({status}{;, optimistic;, cross-validated})", str(getattr(entry, "metric_name", "")))


def _is_our_entry(name: str, our_text: str) -> bool:
    key, _, value = name.partition(": ")
    if key in ("license", "datasets", "base_model"):  # these are ours if our text names them too
        return f"`{value}`" in our_text or f"`{value}@" in our_text
    return _matches(_METADATA, name)


def _is_whole(text: str) -> bool:
    """One line, or one block of code."""
    text = text.strip()
    return text.endswith("\n```") if text.startswith("```") else text != "" and "\n" not in text


def _without_numbers(text: str) -> str:
    return re.sub(r"[-+,\d\s]", "", text)


def _matches(patterns: str, text: str) -> bool:
    return _compiled(patterns).fullmatch(" ".join(text.split())) is not None


@cache
def _compiled(patterns: str) -> re.Pattern[str]:
    def translate(piece: str) -> str:
        if not piece.startswith("{"):
            return re.escape(piece)
        return _FIELDS.get(piece[1:-1]) or f"(?:{'|'.join(map(re.escape, piece[1:-1].split(';')))})"

    lines = ("".join(map(translate, re.split(r"(\{.*?\})", line))) for line in patterns.strip().splitlines())
    return re.compile("|".join(lines))
