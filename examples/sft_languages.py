"""Fine-tunes a chat model in two languages with two references a row, logs BLEU by language, and prints the worst rows.

python examples/sft_languages.py
torchrun --standalone --nproc-per-node 2 examples/sft_languages.py
tgmetrics score runs/sft_languages/generations/step-*/eval.jsonl
"""

import random

import torch
import toy
from datasets import Dataset
from trl import SFTConfig, SFTTrainer

import tgmetrics_gpu as tg
from tgmetrics_gpu.integrations import TrainerMetrics

GERMAN = {"cat": "Katze", "cow": "Kuh", "duck": "Ente", "owl": "Eule", "goat": "Ziege", "gull": "Möwe"}


def rows(count: int, seed: int) -> list[dict]:
    made, rng = [], random.Random(seed)
    for at in range(count):
        a, b = rng.sample(list(GERMAN), 2)
        language, references = [
            ("en", [f"The {a} sees the {b}.", f"A {a} looks at a {b}."]),
            ("de", [f"Die {GERMAN[a]} sieht die {GERMAN[b]}.", f"Eine {GERMAN[a]} erblickt eine {GERMAN[b]}."]),
        ][at % 2]
        prompt = [{"role": "user", "content": f"{a} {b} {language}"}]
        completion = [{"role": "assistant", "content": rng.choice(references)}]
        made.append({"prompt": prompt, "completion": completion, "references": references, "language": language})
    return made


training = rows(200, seed=0)
tokenizer = toy.chat_tokenizer([(row["prompt"][0]["content"], *row["references"]) for row in training])
trainer = SFTTrainer(
    model=toy.decoder(tokenizer),
    args=SFTConfig(
        output_dir="runs/sft_languages",
        max_steps=60,
        learning_rate=1e-2,
        eval_strategy="steps",
        eval_steps=30,
        save_strategy="no",
        pad_to_multiple_of=None,
        bf16=False,
        use_cpu=not torch.cuda.is_available(),
        disable_tqdm=True,
    ),
    train_dataset=Dataset.from_list(training),
    eval_dataset=Dataset.from_list(rows(21, seed=1)),
    processing_class=tokenizer,
)
metrics = TrainerMetrics(
    [tg.BLEUScore(tokenizer=tokenizer), tg.Perplexity(shift=True)],
    generate={"max_new_tokens": 24},
    reference_column="references",
    group_by="language",
    save_generations=True,
)
metrics.attach(trainer).train()  # Logs eval_bleu, eval_bleu_en, eval_bleu_de, and the same for perplexity.

if trainer.is_world_process_zero():
    for row in sorted(metrics.generations["eval"], key=lambda row: row["bleu"])[:10]:
        print(f"{row['bleu']:.2f}  {row['prompt']}  ->  {row['prediction']}")
