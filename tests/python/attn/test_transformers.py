"""Tiny random Hugging Face models, on this attention and on their own."""

import pytest
import torch

import ma_transformer as mt

transformers = pytest.importorskip("transformers")

SIZES = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "initializer_range": 0.3, "pad_token_id": 0, "eos_token_id": None}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
DECODERS = {
    "llama": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 5, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 3},
    "gpt_oss": GROUPED
    | {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1},  # with sinks
}
TOKENS = torch.randint(1, 50, (2, 14), generator=torch.Generator().manual_seed(0))
LEFT = torch.arange(14) >= torch.tensor([[0], [6]])


def on_both(auto, kind, run, **settings):
    mt.register_transformers()
    results = []
    for name in ("eager", "ma_transformer"):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SIZES | settings)
        results.append(run(auto.from_config(config, attn_implementation=name).eval()))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", DECODERS)
def test_decoders(kind):
    def run(model):
        results = [model(TOKENS, attention_mask=real).logits[real] for real in (LEFT, LEFT.flip(1))]
        results.append(model(TOKENS).logits)
        results += torch.autograd.grad(results[0].square().mean(), model.get_input_embeddings().weight)
        for cache in (None, "static"):
            options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": cache}
            made = model.generate(
                TOKENS,
                attention_mask=LEFT.long(),
                output_logits=True,
                return_dict_in_generate=True,
                **options,
            )
            results += [made.sequences, *made.logits]
        first = model(TOKENS[:, :9], attention_mask=LEFT[:, :9])
        results.append(
            model(TOKENS[:, 9:], attention_mask=LEFT, past_key_values=first.past_key_values).logits
        )
        packed = (torch.arange(14) % 8).expand(2, -1)
        return [*results, model(TOKENS, position_ids=packed, use_cache=False).logits]

    on_both(transformers.AutoModelForCausalLM, kind, run, **DECODERS[kind])


def test_an_encoder():
    def run(model):
        return [model(TOKENS, attention_mask=mask).last_hidden_state for mask in (None, LEFT.flip(1))]

    on_both(transformers.AutoModel, "bert", run)


def test_a_mask_of_another_shape_is_refused():
    mt.register_transformers()
    config = transformers.AutoConfig.for_model("llama", **SIZES)
    model = transformers.AutoModel.from_config(config, attn_implementation="ma_transformer")
    with pytest.raises(ValueError, match="ready-made mask"):
        model(TOKENS, attention_mask=torch.ones(2, 1, 14, 14, dtype=torch.bool))
    image = torch.tensor([[-1] * 3 + [0] * 3 + [-1] * 8] * 2)  # whose tokens see each other
    with pytest.raises(ValueError, match="more than a window"):
        transformers.masking_utils.create_causal_mask(
            model.config, torch.ones(2, 14, 32), None, None, block_sequence_ids=image
        )


@pytest.mark.parametrize("kind", ["bloom", "mpt", "roformer"])
def test_a_model_with_attention_of_its_own_is_refused(kind):
    mt.register_transformers()
    config = transformers.AutoConfig.for_model(kind, **SIZES)
    model = transformers.AutoModel.from_config(config, attn_implementation="ma_transformer")
    for length in (1, 14):
        with pytest.raises(ValueError, match=f"{kind}, which has attention code of its own"):
            model(TOKENS[:, :length], attention_mask=LEFT[:, :length])
