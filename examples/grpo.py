"""TRL's GRPOTrainer with ROUGE-L and BLEU as rewards.

python examples/grpo.py
"""

import torch
import toy
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import reward_function

rows = [{"prompt": keywords + toy.tokenizer.eos_token, "reference": text} for keywords, text in toy.pairs(64, seed=2)]
tokenizer = toy.make_tokenizer()
tokenizer.backend_tokenizer.post_processor = None  # The prompts end in EOS already.

trainer = GRPOTrainer(
    model=toy.pretrained(toy.decoder()),
    reward_funcs=[
        reward_function(tg.ROUGEScore(output="rougeL_fmeasure"), reference_column="reference", name="rougeL"),
        reward_function(tg.BLEUScore(), reference_column="reference"),
    ],
    args=GRPOConfig(
        output_dir="runs/grpo",
        max_steps=4,
        learning_rate=1e-3,
        per_device_train_batch_size=16,
        num_generations=4,
        max_completion_length=24,
        logging_steps=1,
        save_strategy="no",
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    ),
    train_dataset=Dataset.from_list(rows),
    processing_class=tokenizer,
)
trainer.train()
