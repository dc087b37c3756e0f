"""Other people's PyTorch models, in training mode. Each returns a loss and its arguments."""

import torch
import transformers


class DoubledBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, cotangent):
        return 2 * cotangent


def _training(model, part, planted):
    if planted:
        model.get_submodule(part).register_forward_hook(_doubled)
    return model.train()


def _doubled(module, inputs, output):
    return DoubledBackward.apply(output)


def language_loss(model, tokens):
    return model(input_ids=tokens, labels=tokens)


def gpt2(planted=False):
    config = transformers.GPT2Config(
        n_layer=2,
        n_head=2,
        n_embd=64,
        vocab_size=256,
        n_positions=64,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = _training(transformers.GPT2LMHeadModel(config), "transformer.h.1.mlp.act", planted)
    return language_loss, (model, torch.randint(256, (4, 32))), {}


def bert(planted=False):
    config = transformers.BertConfig(
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_size=64,
        intermediate_size=128,
        vocab_size=256,
        max_position_embeddings=64,
    )
    model = transformers.BertForMaskedLM(config)
    model = _training(model, "bert.encoder.layer.1.intermediate", planted)
    return language_loss, (model, torch.randint(256, (4, 32))), {}


def image_loss(model, images, labels):
    return model(pixel_values=images, labels=labels)


def resnet(planted=False):
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], layer_type="basic", num_labels=10
    )
    model = transformers.ResNetForImageClassification(config)
    model = _training(model, "resnet.encoder.stages.1.layers.0.layer.0", planted)
    return image_loss, (model, torch.randn(8, 3, 32, 32), torch.randint(10, (8,))), {}


def autocast_loss(model, x, labels):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = model(x).flatten(0, 1)
        accuracy = (logits.argmax(-1) == labels).float().mean()
        return torch.nn.functional.cross_entropy(logits, labels), {"accuracy": accuracy}


def encoder_under_autocast(planted=False):
    layer = torch.nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    model = torch.nn.Sequential(torch.nn.TransformerEncoder(layer, 2), torch.nn.Linear(64, 10))
    model = _training(model, "0.layers.1.linear1", planted)
    return autocast_loss, (model, torch.randn(4, 32, 64), torch.randint(10, (128,))), {}


MODELS = [gpt2, bert, resnet, encoder_under_autocast]
