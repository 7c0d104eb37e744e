"""Uses repos with whichever transformers is first on the path. As a program: the folder of repos, then the output."""

import json
import sys
from pathlib import Path

TEXT = "the lint reads a repo, 7 times!"


def use(folder):
    """What the tokenizers, the processor and the models in a folder give, as plain lists."""
    import numpy
    import torch
    import transformers

    def run(model, **inputs):
        ids = torch.arange(3, 15)[None]
        inputs |= {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
        with torch.no_grad():
            return model(**{"input_ids": ids} | inputs)[0].flatten().tolist()

    seen, encoded = [], None
    if (folder / "model_index.json").exists():
        # No diffusers release that we test with imports beside transformers 4, so we look the classes up as it does.
        index = json.loads((folder / "model_index.json").read_text(encoding="utf-8"))
        tokenizer, encoder = (
            getattr(transformers, index[name][1]).from_pretrained(folder / name)
            for name in ("tokenizer", "text_encoder")
        )
        return tokenizer(TEXT).input_ids + run(encoder)
    if (folder / "tokenizer_config.json").exists():
        encoded = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
        seen += encoded.input_ids[0].tolist()
    inputs = {}
    if (folder / "processor_config.json").exists():
        processor = transformers.AutoProcessor.from_pretrained(folder)
        if hasattr(processor, "image_processor"):
            picture = numpy.random.default_rng(0).integers(0, 256, (30, 42, 3), dtype="uint8")
            inputs = processor(images=picture, text=processor.image_token + TEXT, return_tensors="pt")
            inputs = {name: inputs[name] for name in ("input_ids", "pixel_values")}
            seen += inputs["pixel_values"].flatten().tolist()
    if (folder / "config.json").exists():
        config = transformers.AutoConfig.from_pretrained(folder)
        model = getattr(transformers, config.architectures[0]).from_pretrained(folder)
        seen += run(model, **inputs)
        if encoded and config.architectures[0].endswith("ForCausalLM"):
            model.generate(**encoded, max_new_tokens=1)
        elif encoded and config.model_type == "distilbert":
            model(**encoded)
    return seen


def main(repos, output):
    # These are installed for version 5, and do not import beside the huggingface_hub that version 4 needs.
    sys.modules.update(kernels=None, peft=None)
    import transformers

    assert transformers.__version__.startswith("4.57"), transformers.__version__
    results = {}
    for folder in Path(repos).iterdir():
        try:
            results[folder.name] = use(folder)
        except Exception as error:  # noqa: BLE001 - whatever the library raises, the load has failed
            results[folder.name] = f"{type(error).__name__}: {error}"
    Path(output).write_text(json.dumps(results), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
