"""Fine-tunes a causal language model with Hugging Face's Trainer. It knows nothing of accel.

    python finetune.py MODEL_DIRECTORY TEXT_DIRECTORY OUTPUT_DIRECTORY

Each .txt file is one sample. It goes on from the last checkpoint in the output, if there is one.
"""

import sys
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

model_directory, text_directory, output = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(model_directory)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token


class Texts:
    def __init__(self) -> None:
        self.paths = sorted(Path(text_directory).rglob("*.txt"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        return tokenizer(self.paths[index].read_text(), truncation=True, max_length=512)


trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(model_directory),
    transformers.TrainingArguments(
        output, save_strategy="epoch", save_total_limit=2, dataloader_num_workers=2, report_to=[]
    ),
    transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=Texts(),
    processing_class=tokenizer,
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
trainer.save_model(f"{output}/final")
