from diffusers import ModularPipeline


def use(source, **load):
    spec = ModularPipeline.from_pretrained(source, **load).get_component_spec("unet")
    return {"class": spec.type_hint, "source": spec.pretrained_model_name_or_path}
