from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.usage.causal_lm import read_text


def use(source, trust_remote_code=True, **load):
    model = AutoModelForCausalLM.from_pretrained(source, trust_remote_code=trust_remote_code, **load)
    return read_text(AutoTokenizer.from_pretrained(source, trust_remote_code=trust_remote_code), model)
