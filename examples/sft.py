"""TRL's SFTTrainer logs BLEU and ROUGE-L of generated answers beside perplexity, and keeps the best checkpoint.

python examples/sft.py
torchrun --standalone --nproc-per-node 2 examples/sft.py
"""

import torch
import toy
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import TrainerMetrics

tokenizer = toy.chat_tokenizer()
trainer = SFTTrainer(
    model=toy.decoder(tokenizer),
    args=SFTConfig(
        output_dir="runs/sft",
        max_steps=50,
        learning_rate=1e-2,
        eval_strategy="steps",
        eval_steps=25,
        save_steps=25,
        metric_for_best_model="bleu",
        load_best_model_at_end=True,
        pad_to_multiple_of=None,
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    ),
    train_dataset=Dataset.from_list(toy.chats(200)),
    eval_dataset=Dataset.from_list(toy.chats(21, seed=1)),
    processing_class=tokenizer,
)

bleu, rouge = tg.BLEUScore(tokenizer=tokenizer), tg.ROUGEScore(tokenizer=tokenizer, output="rougeL_fmeasure")
metrics = {"bleu": bleu, "rougeL": rouge, "perplexity": tg.Perplexity(shift=True)}
TrainerMetrics(metrics, generate={"max_new_tokens": 16}).attach(trainer)

trainer.train()
scores = trainer.evaluate()  # With eval_bleu, eval_rougeL and eval_perplexity.
