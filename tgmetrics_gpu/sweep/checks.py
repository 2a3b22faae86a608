"""Every check of a system's files. Each takes a `Side` and those that it is scored against, and yields findings."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tgmetrics_gpu._checks import show
from tgmetrics_gpu.core.flags import count_rows
from tgmetrics_gpu.files import FileError, fields, transcripts
from tgmetrics_gpu.files.fields import INPUT_FIELDS, LOG_PROBS, PREDICTION, REFERENCE, Role, is_id_field
from tgmetrics_gpu.files.printed import TUPLE_OF_TEXTS
from tgmetrics_gpu.files.records import MISSING, PANDAS_INDEX, VALUE, field_key
from tgmetrics_gpu.files.scan import Scan, as_lists
from tgmetrics_gpu.files.tables import QUOTED_CELL
from tgmetrics_gpu.files.values import ID_LISTS, ID_TENSOR, TEXT
from tgmetrics_gpu.sweep.names import natural_order
from tgmetrics_gpu.sweep.plan import Plan

REFUSED, MISREAD, WARNING = "refused", "refused unless the file is meant as it is", "deserves a second look"
Finding = tuple[str, Scan, str]
"""One of those verdicts, a file, and the words that follow its name."""

# A formatting mistake shows in many rows, so texts are sampled: in this many runs of rows, spread over the file.
_RUNS, _RUN_ROWS = 4, 24
_COLUMNS = set(itertools.chain(*PREDICTION.tiers, *REFERENCE.tiers))
_JSON_START = re.compile(r'\{\s*"[^"]*"\s*:|\[+\s*("|\{|-?[0-9]+\s*,)|"[^"]*"(:|,$)|[][{}],?$')
_PRINTED = re.compile(r"""(?s)(\[+\s*["'{]|\{["']).*["'\]}][\]}]$|\{["'].*\}$""")
# An API gives each response an id of its own, which says nothing of its row.
_RESPONSE_ID = re.compile(r"(chatcmpl|cmpl|msg|resp|req|batch_req|gen)[-_]\w{8}|(-?[0-9a-f]){32}")
# What a program leaves around each text, with the advice for it.
_WRAPPINGS = {
    r"""(?s)b(["']).*\1$""": "are printed bytes. Decode them before saving.",
    r"[\[(]?[\d:.,]+s? *--?> *[\d:.,]+": "begin with times. Cut those off.",
}
_AT_AN_END = re.compile(r"^<\w[\w/]*>|<\w[\w/]*>$|^\[[A-Z_]{3,}\]|\[[A-Z_]{3,}\]$")
_JSON_STRING = re.compile(r'"[^"\\]*(\\.[^"\\]*)*",?\s*')
_CHOICES = {
    "numbers": r"\d$",
    "letters": r"\(?[A-J]([.)]|$)",
    "true or false": r"(?i)(true|false)([.,]|$)",
    "yes or no": r"(?i)(yes|no)([.,]|$)",
}
_UNKNOWN_TOKENS = ("<unk>", "<UNK>", "[UNK]", "\u2047")
_TOKENIZER_MARKER = re.compile(
    r"""
    <(?:(?i:pad|[bes]os|sos/eos|unk)|/?s|mask|cls|sep|eod|(?:start|end)_of_turn|extra_id_\d+|mask_\d|0x[0-9A-F]{2})>
    | <[|\uff5c][\w.\u2581]+[|\uff5c]>                # Chat models' tokens, and Whisper's timestamps.
    | \[(?:PAD|CLS|SEP|UNK|MASK|/?INST|unused\d+)\] | \u2047  # The last is SentencePiece's unknown token.
    | <n> | \[X_SEP\]                                 # Pegasus's and ProphetNet's line breaks.
    | ^(?:__[a-z]{2,3}__|[a-z]{3}_[A-Z][a-z]{3}\b|[a-z]{2}_XX\b)  # The language of a translation.
    | \u2581 | @@(?=[ ]) | </w> | (?<=\w[ ])\#\#(?=[^\W\d])  # Where subwords join.
    | \u0120(?=\w+[ ]?\u0120\w+[ ]?\u0120)             # Byte-level BPE's space. One alone is a Maltese letter.
    """,
    re.VERBOSE | re.MULTILINE,
)


class Side:
    """The predictions, or one file's references, with a sample of the `count` rows that are scored."""

    def __init__(self, scan: Scan, role: Role, count: int, is_joined: bool, plan: Plan) -> None:
        self.scan, self.role, self.count, self.is_joined, self.plan = scan, role, count, is_joined, plan
        self.data = scan.data[role]
        if (role, count) not in scan.memo:  # Shared references are sampled once.
            taken = self.sample(self.data.column)
            rows = as_lists(taken) if role == REFERENCE else [[row] for row in taken]
            is_text = role != LOG_PROBS and self.data.kind == TEXT and rows and plan.finder
            scan.memo[role, count] = rows, plan.finder.as_scored(rows, role == REFERENCE) if is_text else []
        self.rows, self.scored = scan.memo[role, count]
        """Each row's texts as they were read, and as scored: without thoughts, extracted and normalised."""
        self.texts: list[str] = [text for row in self.scored for text in row if text]

    def sample(self, column: Any) -> list[Any]:
        starts = (max(run * _RUN_ROWS, run * (self.count - _RUN_ROWS) // (_RUNS - 1)) for run in range(_RUNS))
        return [row for start in starts for row in column.rows(start, min(start + _RUN_ROWS, self.count))]

    def mostly(self, pattern: Any) -> bool:
        return 2 * sum(map(bool, map(re.compile(pattern).match, self.texts))) > len(self.texts)


def run(scan: Scan, files: Sequence[Scan], rows: int, is_joined: bool, plan: Plan) -> list[tuple[str, str]]:
    """Raises FileError if the system cannot be scored rightly. Returns each warning's file and words."""
    references = [Side(file, REFERENCE, rows, is_joined, plan) for file in files]
    system, warnings = Side(scan, next(iter(scan.data)), rows, is_joined, plan), []
    for check in _CHECKS:
        mirrored = [check(each, [system]) for each in references if check in _OF_REFERENCES_TOO]
        for verdict, file, words in itertools.chain(check(system, references), *mirrored):
            words = f" {words}" if words.startswith(("has ", "holds ")) else f": {words}"
            if verdict == REFUSED or (verdict == MISREAD and not plan.request.as_is):
                raise FileError(file.name + words + " To score it as it is, pass --as-is." * (verdict == MISREAD))
            warnings.append((file.name, words))
    return [] if plan.request.as_is else warnings


def _wrong_format(side: Side, others: list[Side]) -> Iterator[Finding]:
    """A text file that holds records or a table."""
    if side.scan.format not in ("text", "transcripts") or not side.texts:
        return
    first = side.texts[0][:1000]
    keys, cells = re.findall(r'"([^"]*)"\s*:', first), re.split("[,;|]", first.replace('"', ""))
    # A task's answers may be JSON, and then both sides are.
    is_record = first in "[{" or any(key in (*_COLUMNS, "text") or is_id_field(key) for key in keys)
    if side.mostly(_JSON_START) and (is_record or not all(other.mostly(_JSON_START) for other in others)):
        yield MISREAD, side.scan, "the lines look like JSON. If they are records, end the file's name in .jsonl."
    if side.mostly(".*\t"):
        yield MISREAD, side.scan, "the lines hold tabs. Give the file a header, and end its name in .tsv."
    if cells[1:] and " " not in first and _COLUMNS & {*map(field_key, cells)}:
        yield MISREAD, side.scan, "the first line looks like a table's header. End a table's name in .csv or .tsv."
    lines = [line for row in side.rows for line in row if line.strip()]
    if all(map(_JSON_STRING.fullmatch, lines)) and (lines[4:] or not any(other.mostly('"') for other in others)):
        yield MISREAD, side.scan, "every line is in quotes. If they are JSON, save them in a file named .jsonl."
    with_commas = [line for line in lines if "," in line]
    if with_commas[4:] and all(map(QUOTED_CELL.fullmatch, with_commas)):
        yield MISREAD, side.scan, "every line with a comma is in quotes. Give a CSV file a header, and name it .csv."


def _wrappings(side: Side, others: list[Side]) -> Iterator[Finding]:
    """What stands around the texts of only one side, or ids that would be scored as words."""
    theirs = [text for other in others for text in other.texts]
    for pattern, words in _WRAPPINGS.items():
        if side.mostly(pattern) and not any(re.match(pattern, text) for text in theirs):
            yield MISREAD, side.scan, f"the texts {words}"
    lines = next((other.data.column if other.scan.format == "text" else other.texts for other in others), ())
    if side.scan.format == "text" and (id := transcripts.possible_id(side.data.column, lines)):
        advice = "Cut them off, or pass --id-field id to join the files by them."
        yield MISREAD, side.scan, f"the lines may have ids, such as {show(id)}. {advice}"
    # One cell of a table shows that some references are lists. Elsewhere a few texts may just look so.
    is_cell = side.role == REFERENCE and side.scan.format == "table"
    printed = sum(bool(_PRINTED.match(text) or TUPLE_OF_TEXTS.fullmatch(text)) for text in side.texts)
    is_printed = printed > (0 if is_cell else len(side.texts) / 2)
    if is_printed and others and not any(text[0] in "[{" or TUPLE_OF_TEXTS.fullmatch(text) for text in theirs):
        words = f"its {side.role.noun.rstrip('s')}s look like printed lists or objects. A dotted path as"
        yield MISREAD, side.scan, f"{words} {side.role.option}, such as a.0.b, goes into those in a table."


def _row_count(system: Side, references: list[Side]) -> Iterator[Finding]:
    scan, files, rows = system.scan, [each.scan for each in references], system.count
    if not scan.filled <= rows <= len(scan):
        count = scan.filled if scan.filled > rows else len(scan)
        hint = " Blank lines at the end of the references are not rows." * (rows < count <= min(map(len, files)))
        has_ids = any(is_id_field(key) for file in files for key in scan.labels.keys() & file.labels)
        hint += " --id-field names the rows that differ." * has_ids
        yield REFUSED, scan, f"has {count_rows(count)}, but the references have {rows}.{hint}"
    elif (blank := rows - scan.filled) and files:
        counted = "line counts as an empty prediction" if blank == 1 else "lines count as empty predictions"
        yield WARNING, scan, f"{blank} blank last {counted}, to reach the number of references, {rows}."


def _row_order(system: Side, references: list[Side]) -> Iterator[Finding]:
    """Rows that are paired by their place, though their ids or inputs show that they do not belong together."""
    files = [each.scan for each in references if each.scan is not system.scan and not system.is_joined]
    for one, other in itertools.combinations([system.scan, *files[::-1]], 2):
        pairs = list(itertools.product(_hashes(one), _hashes(other))) if one.labels and other.labels else []
        # Two ids, or two inputs of one name, should agree. Once such a pair does, ids of different names may differ.
        named = [(a, b) for a, b in pairs if (a == b and a in INPUT_FIELDS) or (is_id_field(a) and is_id_field(b))]
        is_settled = any(np.array_equal(_hashes(one)[a], _hashes(other)[b]) for a, b in named)
        for pair in dict.fromkeys(named + pairs):
            if pair[0] == pair[1] or not (is_settled and any(map(is_id_field, pair))):
                yield from _disagreement(one, other, pair, pair in named, is_settled)
        for scan in () if is_settled else (one, other):
            yield from _out_of_order(scan, scan is system.scan)


def _disagreement(one: Scan, other: Scan, pair: tuple[str, str], is_named: bool, is_settled: bool) -> Iterator[Finding]:
    """Two fields that have the same values in another order, or one id that has other values."""
    field, other_field = pair
    own, theirs = _hashes(one)[field], _hashes(other)[other_field]
    has_same_values = own.sum() == theirs.sum()
    if not has_same_values and (field != other_field or not is_named or field in (*INPUT_FIELDS, PANDAS_INDEX)):
        return
    for row in np.flatnonzero((own != theirs) & (own != 0) & (theirs != 0))[:1]:
        join = f"Pass --id-field {field}{f' --ref-id-field {other_field}' * (field != other_field)} to join them."
        ids = str(one.labels[field].rows(row, row + 1)[0]), str(other.labels[other_field].rows(row, row + 1)[0])
        if has_same_values:
            # Whatever its name, a field identifies rows if most of its values are distinct, and it is no flag.
            if is_named or len(np.unique(own)) > max(len(own) / 2, 2):
                verdict = REFUSED if is_named and field == other_field else MISREAD
                yield verdict, one, f"has the `{other_field}`s of {other.name} in another order. {join}"
        elif np.isin(own[own != 0], theirs).any():
            words = f"has the `{field}` {show(ids[0])} in row {row + 1}, where {other.name} has {show(ids[1])}."
            yield REFUSED, one, f"{words} {join}"
        elif not is_settled and not any(map(_RESPONSE_ID.match, ids)):
            yield MISREAD, one, f"none of its `{field}`s is among those of {other.name}. Pass the right --id-field."


def _hashes(scan: Scan) -> dict[str, np.ndarray]:
    """For each field that may identify rows, a number for each row's value, which is 0 where it has none."""
    if _hashes not in scan.memo:
        by_field = {}
        for field, column in scan.labels.items():
            ids = ("" if id is None or id is MISSING else str(id).strip().removesuffix(".0") for id in column)
            hashes = np.fromiter(map(hash, ids), np.int64)
            # A field with one value, such as `model_id`, names the file and not its rows.
            if np.ptp(hashes) or (field == "id" and hashes.any()):
                by_field[field] = hashes
        scan.memo[_hashes] = by_field
    return scan.memo[_hashes]


def _out_of_order(scan: Scan, is_system: bool) -> Iterator[Finding]:
    """Ids that the other file lacks must be in order, if they are utterances' or a system's row numbers."""
    words = "s are out of order, but rows are paired by their place. Sort them, or give both sides an --id-field."
    ids = list(scan.labels["id"] if scan.format == "transcripts" else ())
    if ids != sorted(ids) and ids != sorted(ids, key=natural_order):
        yield REFUSED, scan, f"its id{words}"
    for field in filter(is_id_field, scan.labels if is_system else ()):
        numbers = np.fromiter(map(_last_number, map(str, scan.labels[field])), np.int64)
        if numbers.min() >= 0 and (np.diff(numbers) != 1).any() and (np.diff(np.sort(numbers)) == 1).all():
            yield MISREAD, scan, f"its `{field}`{words}"


def _last_number(id: str) -> int:
    id = id.removesuffix(".0")[-18:]
    return int(id[len(id.rstrip("0123456789")) :] or -1)


def _shifted_rows(side: Side, others: list[Side]) -> Iterator[Finding]:
    """A line break inside a text pushes an empty last row past the end, so that the number of rows seems right."""

    def trigrams(sides: list[Side]) -> list[set[str]]:
        rows = list(zip(*(each.rows for each in sides), strict=True))[: -_RUN_ROWS - 1 : -1]
        texts = (" ".join(map(str, itertools.chain(*row))).lower() for row in rows)
        return [{text[at : at + 3] for at in range(len(text))} for text in texts]

    if others and side.scan.filled == side.count < (lines := len(side.scan)):
        own, theirs = trigrams([side]), trigrams(others)
        # Short answers often equal another row's by chance. Unrelated sentences share under 0.3 of their trigrams.
        pairs = (zip(own, theirs[shift:], strict=False) for shift in range(min(lines - side.count + 1, len(own))))
        same, *shifted = (np.cumsum([len(a) > 16 and len(a & b) / len(a | b) for a, b in each]) for each in pairs)
        if any((each > 2 * same[: len(each)] + 0.3).any() for each in shifted):
            words = f"it has {lines} lines for {side.count} rows, and its last texts resemble earlier rows."
            yield MISREAD, side.scan, f"{words} If a text has a line break, save the file as JSON Lines."


def _padding(side: Side, others: list[Side]) -> Iterator[Finding]:
    """Ids or log-probabilities whose padding would be scored."""
    scan, kind = side.scan, side.data.kind
    if not all(reader.padding_stated for reader in side.plan.readers):
        texts = [text for row in side.rows for text in row if len(text)]
        is_even = len(texts) > 1 and len({*map(len, texts)}) == 1
        if kind == ID_TENSOR or (kind == ID_LISTS and (is_even or min(map(min, texts), default=0) < 0)):
            advice = "Pass --pad-id (none if there is no padding) or --tokenizer."
            yield REFUSED, scan, f"holds ids whose padding is not stated, and padding inflates scores. {advice}"
    if side.role != REFERENCE and (rows := scan.data.get(LOG_PROBS)):
        if not np.ptp(rows.sizes) and 1 < len(scan) <= 2 * sum(row[-2:] == [0, 0] for row in rows.column):
            yield MISREAD, scan, "the log-probabilities look padded with 0. Cut that off, or write null."
        if 0 < (empty := int((rows.sizes == 0).sum())) < len(scan):
            yield WARNING, scan, f"{count_rows(empty)} of {len(scan):,} had no log-probabilities, and did not count."


def _not_predictions(system: Side, references: list[Side]) -> Iterator[Finding]:
    """Log-likelihoods, token ids or a sweep's own output, which would be scored as one system's texts."""
    scan = system.scan
    is_rolling = {"word_perplexity", "bits_per_byte"} & {*scan.paths} or system.mostly(r"(\[+')?-\d+\.\d{6,}($|')")
    if fields.HARNESS_FIELD in system.data.paths and is_rolling:
        yield REFUSED, scan, "holds the log-likelihoods of lm-evaluation-harness, and no generated text."
    if scan.paths[:2] == ["system", "row"]:
        yield MISREAD, scan, "holds the rows of a whole sweep, as --per-row writes them."
    if scan.format == "table" and system.mostly(r"\[\s*\d+([\s,]+[\d.]+){4,}\s*\]$"):
        yield MISREAD, scan, "its cells look like token ids. Pass --tokenizer, or --pad-id."


def _bare(text: str) -> str:
    """The text without special tokens, which decoding may have skipped, and without spaces."""
    return "".join(_TOKENIZER_MARKER.sub("", text).split())


def _prompts(system: Side, references: list[Side]) -> Iterator[Finding]:
    """Predictions that hold their prompt, where the references do not."""

    def is_echo(field: str, prompt: Any, texts: list[str], *targets: list[Any]) -> bool:
        prompt, text = _bare(prompt) if type(prompt) is str else "", _bare("".join(texts))
        if (at := text.find(prompt)) < 0 or prompt in ("", text):
            return False
        # A chat template may stand before a prompt, but an answer may quote a question, or hold a short one by chance.
        has_role = re.search("(?i)user|human:|instruction:|question:", text[:at])
        is_held = not at or (len(prompt) > 12 and ("prompt" in field or bool(has_role)))
        return is_held and not any(prompt in _bare(str(each)) for row in targets for each in row)

    # `TrainerMetrics` writes `finished`, and has cut the prompts. Its predictions may copy them, as corrections do.
    names = () if "finished" in system.scan.paths else fields.PROMPT_FIELDS
    for scan, field in itertools.product(dict.fromkeys(each.scan for each in (system, *references)), names):
        prompts = system.sample(scan.labels[field]) if field in scan.labels else []
        rows = zip(prompts, system.scored, *(each.rows for each in references), strict=False)
        if 2 * sum(is_echo(field, *row) for row in rows) > len(prompts):
            yield MISREAD, system.scan, f"the predictions begin with their `{field}`. Save only the new text."


def _markers(system: Side, references: list[Side]) -> Iterator[Finding]:
    """A tokenizer's markers that the references lack."""
    suspects = filter(re.compile("[<[_@#\u2047\u2581\u0120]").search, system.texts)
    found = Counter(marker for text in suspects for marker in {*_TOKENIZER_MARKER.findall(text)})
    # Any other tag is one if it begins or ends most texts, and is not closed as in markup.
    ends = Counter(tag for text in system.texts if "</" not in text for tag in {*_AT_AN_END.findall(text)})
    found |= Counter({tag: count for tag, count in ends.items() if 2 * count > max(len(system.texts), 2)})
    targets = "\n".join(text for each in references for text in each.texts) if found else ""
    for marker in sorted(found.keys() - _TOKENIZER_MARKER.findall(targets) - {tag for tag in ends if tag in targets}):
        # A model may write a marker now and then, and the unknown token often. Those are its own errors.
        is_leftover = found[marker] * (2 if marker in _UNKNOWN_TOKENS else 10) > len(system.texts)
        words = f"predictions hold {show(marker)}, which counts as text. Decode with `skip_special_tokens=True`, "
        words += "join subwords, and replace any other marker by a space."
        yield MISREAD if is_leftover else WARNING, system.scan, f"{'the' if is_leftover else 'some'} {words}"


def _unicode_forms(side: Side, others: list[Side]) -> Iterator[Finding]:
    def lead(texts: list[str]) -> int:
        """How many more texts spell a letter and its accent as two characters than as one."""
        return sum(unicodedata.is_normalized("NFD", text) - unicodedata.is_normalized("NFC", text) for text in texts)

    for other in others:
        if 20 * lead(side.texts) > len(side.texts) and lead(other.texts) < 0:
            name = f"its {other.role.noun.rstrip('s')}s" if other.scan is side.scan else other.scan.name
            words = f"its letters and accents are separate characters (NFD), and those of {name} are not,"
            yield MISREAD, side.scan, f"{words} so equal words would differ. Pass --normalize nfc."


def _repeated_rows(system: Side, references: list[Side]) -> Iterator[Finding]:
    if references and system.scan.has("id"):
        ids = system.sample(system.scan.labels["id"])
        pairs = itertools.pairwise(zip(ids, system.scored, references[0].scored, strict=False))
        if 4 * sum(one[:2] == other[:2] and one[2] != other[2] for one, other in pairs) > len(ids):
            words = "rows repeat an `id` and its prediction with another reference. Make those a list."
            yield MISREAD, system.scan, words


def _kinds_of_answer(system: Side, references: list[Side]) -> Iterator[Finding]:
    """Two sides that give their answers in different forms, so that right ones would not match."""
    # `answer_match` reads numbers by their value, and finds short answers in long texts.
    literal = {each.scorer.name for each in system.plan.metrics.values() if each.needs_references} - {"answer_match"}
    for gold in references:
        own, theirs = (next((k for k in _CHOICES if side.mostly(_CHOICES[k])), None) for side in (system, gold))
        has_choices = any(re.search("(choices|options)$", path) for path in (*gold.scan.paths, *system.scan.paths))
        if not own and has_choices and theirs == "numbers" and system.mostly(r"\D*$"):
            own = "words"
        if own and theirs and own != theirs:
            yield MISREAD, system.scan, f"it answers with {own}, and the references with {theirs}. Write both alike."
        if not literal:
            continue
        if gold is references[0] and gold.mostly(r"(?s).*#### \S+$") and system.mostly(r"\S+(\s+\S+){0,2}$"):
            words = f"its references hold the working before `####`, which {', '.join(sorted(literal))} compares with"
            yield WARNING, system.scan, f"{words} bare answers. Use --metrics answer_match, or pass --extract."
        pairs = [("".join(row), text) for row, texts in zip(system.scored, gold.scored, strict=False) for text in texts]
        for side, cells in ((gold, pairs), (system, [pair[::-1] for pair in pairs])):
            is_floats = side.scan.format == "table" and all(re.fullmatch(r"-?\d+\.\d+", text) for text in side.texts)
            for whole, cell in (pair for pair in cells if is_floats and pair[1] == f"{pair[0]}.0"):
                yield MISREAD, side.scan, f"has {cell} for {whole}, as pandas writes. Pass --metrics answer_match."
        field = field_key(gold.data.paths[0])
        is_class = gold.mostly(r"\S+$") and 2 * len({*gold.texts}) <= len(gold.texts) and system.mostly(r"(\S+\s+){2}")
        is_guess = field in REFERENCE.doubtful and system.plan.reference_field is None
        if is_class and is_guess and 4 * sum(label.lower() in text.lower() for text, label in pairs) < len(pairs):
            yield MISREAD, gold.scan, f"its `{field}` seems to be a class. Name the references with --ref-field."


def _no_match(system: Side, references: list[Side]) -> Iterator[Finding]:
    rows: Any = system.scan.data.get(PREDICTION)
    for metric in system.plan.metrics.values() if rows and rows.kind == TEXT and rows.sizes.any() else ():
        answers = (metric.finder.as_scored([[text]], False)[0][0] for text in rows.column)
        if (metric.extract or metric.options.get("extract")) and not any(answers):
            yield MISREAD, system.scan, "--extract finds nothing in any prediction. Try it on one of them."


def _wrong_input(system: Side, references: list[Side]) -> Iterator[Finding]:
    """Predictions that are all empty, or all equal to a reference. A text file against itself is a deliberate test."""

    def plain(text: Any) -> Any:
        return text.strip() if isinstance(text, str) else [token for token in np.asarray(text).tolist() if token >= 0]

    scan, rows = system.scan, system.data
    if system.role == LOG_PROBS or (scan.format == "text" and any(each.scan.name == scan.name for each in references)):
        return
    what = "the prediction" if rows.paths == [VALUE] else f"the field {show(rows.paths[0])}"
    pairs = zip(rows.column, *(each.data.column for each in references), strict=False)
    if rows.paths != [VALUE] and len(scan) > 1 and not rows.sizes.any():
        yield WARNING, scan, f"{what} is empty in every row. Is this the right --field?"
    elif all(plain(row) in map(plain, itertools.chain(*as_lists(targets))) for row, *targets in pairs):
        yield WARNING, scan, f"{what} equals a reference on every row. Is this the right input?"


# In the order in which their refusals are reported.
_CHECKS = [
    *(_wrong_format, _markers, _wrappings, _row_count, _row_order, _shifted_rows, _padding, _not_predictions),
    *(_prompts, _no_match, _unicode_forms, _repeated_rows, _kinds_of_answer, _wrong_input),
]
_OF_REFERENCES_TOO = (_wrong_format, _wrappings, _shifted_rows, _padding, _unicode_forms)
