import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from tests.support.usage.causal_lm import COMPARED_LOGITS, TEXT


def use(source, **load):
    model = AutoModelForSeq2SeqLM.from_pretrained(source, **load)
    tokenizer = AutoTokenizer.from_pretrained(source)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    rare = torch.tensor([[*tokenizer.all_special_ids, max(tokenizer.get_vocab().values())]])
    model(input_ids=rare, decoder_input_ids=rare)
    logits = model(input_ids=ids, decoder_input_ids=ids).logits[..., :COMPARED_LOGITS]
    return {"ids": ids.tolist(), "logits": logits, "generated": model.generate(ids, max_new_tokens=2).tolist()}
