"""TRL's GRPOTrainer on sums, with a reward for the right number and a penalty for repetition.

python examples/grpo.py
"""

import random

import torch
import toy
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import reward_function

numbers = random.Random(0).choices(range(4), k=2 * 640)
sums = [(f"What is {a} + {b}?", a + b) for a, b in zip(numbers[::2], numbers[1::2], strict=True)]
solved = [(question, f"The answer is {answer}.") for question, answer in sums]

tokenizer = toy.make_tokenizer(solved)
model = toy.pretrained(toy.decoder(tokenizer), rows=[tokenizer(ask, text_target=text) for ask, text in solved])
tokenizer.backend_tokenizer.post_processor = None  # The prompts end in EOS already.
rows = [{"prompt": question + tokenizer.eos_token, "answer": answer} for question, answer in sums[:64]]

trainer = GRPOTrainer(
    model=model,
    # The column holds numbers, and `AnswerMatch` finds the number in each completion.
    reward_funcs=[reward_function(tg.AnswerMatch(), reference_column="answer"), reward_function(tg.RepetitionRate())],
    args=GRPOConfig(
        output_dir="runs/grpo",
        max_steps=4,
        learning_rate=1e-3,
        per_device_train_batch_size=16,
        num_generations=4,
        max_completion_length=16,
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
