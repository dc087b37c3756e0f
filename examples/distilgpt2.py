"""A pretrained language model in training mode, as Hugging Face ships it.

Run it with `python examples/distilgpt2.py`. It downloads the model, which is 350 MB.
"""

from transformers import AutoModelForCausalLM, AutoTokenizer

import gradmark

NAME = "distilbert/distilgpt2"
model = AutoModelForCausalLM.from_pretrained(NAME).train()
text = "The gradient of a sum is the sum of the gradients. " * 12
tokens = AutoTokenizer.from_pretrained(NAME)(text, return_tensors="pt").input_ids[:, :64]

print(gradmark.measure(model, tokens, kwargs={"labels": tokens}))
