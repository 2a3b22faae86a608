"""The text metrics' classes."""

from typing import Any, overload

from torch import Tensor
from typing_extensions import Unpack

from tgmetrics_gpu._options import hides_options, lists_options
from tgmetrics_gpu.core import Scores
from tgmetrics_gpu.functional._answer_match import AnswerOptions, AnswerScorer
from tgmetrics_gpu.functional._bert_score.plot import plot_pair
from tgmetrics_gpu.functional._bert_score.scorer import BertOptions, BertScorer
from tgmetrics_gpu.functional._bleu import BleuOptions, BleuScorer
from tgmetrics_gpu.functional._chrf import ChrfOptions, ChrfScorer
from tgmetrics_gpu.functional._cider import CiderOptions, CiderScorer
from tgmetrics_gpu.functional._error_rates import CharErrorScorer, ErrorRateOptions, WordErrorScorer
from tgmetrics_gpu.functional._meteor import MeteorOptions, MeteorScorer
from tgmetrics_gpu.functional._nist import NistOptions, NistScorer
from tgmetrics_gpu.functional._q_score.scorer import QOptions, QScorer
from tgmetrics_gpu.functional._repetition import RepetitionOptions, RepetitionScorer
from tgmetrics_gpu.functional._rouge import RougeOptions, RougeScorer
from tgmetrics_gpu.functional._squad import SquadScorer
from tgmetrics_gpu.functional._ter import TerOptions, TerScorer
from tgmetrics_gpu.metrics.base import ResultT
from tgmetrics_gpu.metrics.text_base import ReferenceFreeMetric, TextMetric, TextMetricOptions


class _BleuArguments(BleuOptions, TextMetricOptions): ...


class BLEUScore(TextMetric[Tensor]):
    """Corpus BLEU from 0 to 1, equal to sacrebleu's divided by 100.

    `functional.bleu` describes its options.

    Example:
        >>> import torch
        >>> bleu = BLEUScore(pad_id=0, eos_id=2)
        >>> bleu.update(torch.tensor([[5, 6, 7, 8, 3, 2, 0]]), torch.tensor([[5, 6, 7, 8, 9, 2, -100]]))
        >>> bleu.compute()
        tensor(0.6687)
    """

    scorer_type = BleuScorer
    plot_upper_bound = 1.0

    @lists_options
    def __init__(self, **options: Unpack[_BleuArguments]) -> None:
        super().__init__(options)


class _RougeArguments(RougeOptions, TextMetricOptions): ...


class ROUGEScore(TextMetric[ResultT]):
    """Mean ROUGE precision, recall and F, equal to rouge_score's.

    `functional.rouge` describes its options.

    Example:
        >>> rouge = ROUGEScore(output="rougeL_fmeasure")
        >>> rouge([[1, 2, 3, 4]], [[[3, 4, 1, 2], [1, 2, 4]]])
        tensor(0.8571)
    """

    scorer_type = RougeScorer
    plot_upper_bound = 1.0

    @overload
    def __init__(self: "ROUGEScore[Scores]", *, output: None = None, **options: Unpack[_RougeArguments]) -> None: ...
    @overload
    def __init__(self: "ROUGEScore[Tensor]", *, output: str, **options: Unpack[_RougeArguments]) -> None: ...
    @lists_options
    def __init__(self, *, output: str | None = None, **options: Unpack[_RougeArguments]) -> None:
        super().__init__(options, output)


class _CiderArguments(CiderOptions, TextMetricOptions): ...


class CIDErScore(TextMetric[Tensor]):
    """Mean CIDEr from 0 to 10. The default, CIDEr-D, equals pycocoevalcap's `Cider`.

    `functional.cider` describes its options.
    Without `table`, rows are stored, and `compute` takes document frequencies from all batches and ranks.

    Example:
        >>> cider = CIDErScore()
        >>> cider.update([[1, 2, 3, 4]], [[1, 2, 3, 4]])
        >>> cider.update([[9]], [[5, 6, 7, 8]])
        >>> cider.compute()
        tensor(5.)
    """

    scorer_type = CiderScorer
    plot_upper_bound = 10.0

    @lists_options
    def __init__(self, **options: Unpack[_CiderArguments]) -> None:
        super().__init__(options)


class _NistArguments(NistOptions, TextMetricOptions): ...


class NISTScore(TextMetric[Tensor]):
    """Corpus NIST, equal to mteval-v13a's.

    `functional.nist` describes its options.
    Without `table`, rows are stored, and `compute` takes information weights from all batches and ranks.
    """

    scorer_type = NistScorer

    @lists_options
    def __init__(self, **options: Unpack[_NistArguments]) -> None:
        super().__init__(options)


class _MeteorArguments(MeteorOptions, TextMetricOptions): ...


class METEORScore(TextMetric[Tensor]):
    """Mean METEOR from 0 to 1, equal to nltk's.

    `functional.meteor` describes its options.
    """

    scorer_type = MeteorScorer
    plot_upper_bound = 1.0

    @lists_options
    def __init__(self, **options: Unpack[_MeteorArguments]) -> None:
        super().__init__(options)


class _ChrfArguments(ChrfOptions, TextMetricOptions): ...


class CHRFScore(TextMetric[Tensor]):
    """Corpus chrF from 0 to 1, equal to sacrebleu's divided by 100.

    `functional.chrf` describes its options.
    """

    scorer_type = ChrfScorer
    plot_upper_bound = 1.0

    @hides_options("tokenize", "keep_eos")
    @lists_options
    def __init__(self, **options: Unpack[_ChrfArguments]) -> None:
        super().__init__(options)


class _QArguments(QOptions, TextMetricOptions): ...


class QScore(TextMetric[ResultT]):
    """Mean answerability of generated questions, an overlap metric, and their mix (Nema and Khapra 2018).

    `functional.q_score` describes its options.
    """

    scorer_type = QScorer
    plot_upper_bound = 1.0

    @overload
    def __init__(self: "QScore[Scores]", *, output: None = None, **options: Unpack[_QArguments]) -> None: ...
    @overload
    def __init__(self: "QScore[Tensor]", *, output: str, **options: Unpack[_QArguments]) -> None: ...
    @hides_options("keep_eos")
    @lists_options
    def __init__(self, *, output: str | None = None, **options: Unpack[_QArguments]) -> None:
        super().__init__(options, output)


class _BertArguments(BertOptions, TextMetricOptions): ...


class BERTScore(TextMetric[ResultT]):
    """Mean BERTScore precision, recall and F1, equal to bert_score's published values.

    `functional.bert_score` describes its options. With `idf=True` it stores ids, and embeds them at `compute`.
    """

    scorer_type = BertScorer
    plot_lower_bound = None
    plot_upper_bound = 1.0

    @overload
    def __init__(self: "BERTScore[Scores]", *, output: None = None, **options: Unpack[_BertArguments]) -> None: ...
    @overload
    def __init__(self: "BERTScore[Tensor]", *, output: str, **options: Unpack[_BertArguments]) -> None: ...
    @hides_options("tokenize", "keep_eos")
    @lists_options
    def __init__(self, *, output: str | None = None, **options: Unpack[_BertArguments]) -> None:
        super().__init__(options, output)

    def plot_pair(self, prediction: str, reference: str, ax: Any = None) -> Any:
        """Draw the cosines between two texts' tokens, with the greedy matches marked. Returns the figure and axes."""
        assert isinstance(self.scorer, BertScorer)
        return plot_pair(self.scorer, prediction, reference, self.device, ax)


class _ErrorRateArguments(ErrorRateOptions, TextMetricOptions): ...


class WordErrorRate(TextMetric[Tensor]):
    """Corpus word error rate, equal to jiwer's `wer`. Lower is better, and it can exceed 1.

    `functional.wer` describes its inputs. `breakdown=True` adds jiwer's `hits`, `substitutions`, `deletions` and
    `insertions` to `details()`. It needs RapidFuzz, and works on the host.

    Example:
        >>> wer = WordErrorRate()
        >>> wer(["a b c d", "x y"], ["a b c d", ""])
        tensor(0.5000)
    """

    scorer_type = WordErrorScorer

    @lists_options
    def __init__(self, **options: Unpack[_ErrorRateArguments]) -> None:
        super().__init__(options)


class CharErrorRate(TextMetric[Tensor]):
    """Corpus character error rate, equal to jiwer's `cer`. Lower is better, and it can exceed 1.

    `functional.cer` describes its inputs, and `WordErrorRate` the option `breakdown`.
    """

    scorer_type = CharErrorScorer

    @lists_options
    def __init__(self, **options: Unpack[_ErrorRateArguments]) -> None:
        super().__init__(options)


class _TerArguments(TerOptions, TextMetricOptions): ...


class TranslationEditRate(TextMetric[Tensor]):
    """Corpus TER, equal to sacrebleu's divided by 100. Lower is better, and it can exceed 1.

    `functional.ter` describes its options.
    """

    scorer_type = TerScorer

    @lists_options
    def __init__(self, **options: Unpack[_TerArguments]) -> None:
        super().__init__(options)


class SQuADScore(TextMetric[ResultT]):
    """Mean exact match and token F1 of short answers, equal to the official SQuAD 2.0 script's divided by 100.

    `functional.squad` describes its inputs.
    """

    scorer_type = SquadScorer
    plot_upper_bound = 1.0

    @overload
    def __init__(self: "SQuADScore[Scores]", *, output: None = None, **options: Unpack[TextMetricOptions]) -> None: ...
    @overload
    def __init__(self: "SQuADScore[Tensor]", *, output: str, **options: Unpack[TextMetricOptions]) -> None: ...
    @lists_options
    def __init__(self, *, output: str | None = None, **options: Unpack[TextMetricOptions]) -> None:
        super().__init__(options, output)


class _AnswerArguments(AnswerOptions, TextMetricOptions): ...


class AnswerMatch(TextMetric[Tensor]):
    """The share of responses whose final answer is right, for maths and multiple choice.

    `functional.answer_match` describes its options.

    Example:
        >>> AnswerMatch()(["<think>A or B?</think>The answer is (b).", "1/2", "-18"], ["B", 0.5, 18], reduction="none")
        tensor([1., 1., 0.])
    """

    scorer_type = AnswerScorer
    plot_upper_bound = 1.0

    @hides_options("tokenize", "lowercase", "keep_eos")
    @lists_options
    def __init__(self, **options: Unpack[_AnswerArguments]) -> None:
        super().__init__(options)


class _RepetitionArguments(RepetitionOptions, TextMetricOptions): ...


class RepetitionRate(ReferenceFreeMetric[Tensor]):
    """The mean share of a prediction's n-grams that repeat an earlier one. Lower is better.

    `functional.repetition` describes its options. It ignores `target` and `target_mask`, so it can share a collection.

    Example:
        >>> RepetitionRate(n_gram=2)([[1, 2, 3, 4], [5, 5, 5, 5, 5]], reduction="none")
        tensor([0.0000, 0.7500])
    """

    scorer_type = RepetitionScorer
    plot_upper_bound = 1.0

    @lists_options
    def __init__(self, **options: Unpack[_RepetitionArguments]) -> None:
        super().__init__(options)
