"""Seq2SeqTrainer logs BLEU, ROUGE-L and perplexity, and keeps the checkpoint with the best BLEU.

python examples/seq2seq_trainer.py
torchrun --standalone --nproc-per-node 2 examples/seq2seq_trainer.py
"""

import torch
import toy
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import TrainerMetrics

arguments = Seq2SeqTrainingArguments(
    output_dir="runs/seq2seq",
    max_steps=60,
    learning_rate=1e-2,
    eval_strategy="steps",
    eval_steps=20,
    save_steps=20,
    predict_with_generate=True,
    metric_for_best_model="bleu",
    load_best_model_at_end=True,
    use_cpu=not torch.cuda.is_available(),
    disable_tqdm=True,
)
trainer = Seq2SeqTrainer(
    model=toy.encoder_decoder(),
    args=arguments,
    train_dataset=toy.dataset(500),
    eval_dataset=toy.dataset(21, seed=1),
    data_collator=toy.collate,
    processing_class=toy.tokenizer,
)

metrics = {
    "bleu": tg.BLEUScore(tokenizer=toy.tokenizer),
    "rougeL": tg.ROUGEScore(tokenizer=toy.tokenizer, output="rougeL_fmeasure"),
    "perplexity": tg.Perplexity(shift=False),
}
TrainerMetrics(metrics).attach(trainer)

trainer.train()
scores = trainer.evaluate()  # With eval_bleu, eval_rougeL and eval_perplexity.
