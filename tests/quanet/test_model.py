"""QUANetModel on tiny random weights."""

import pytest
import torch
from conftest import TINY_CLIP, TINY_HEAD, TINY_SIGLIP, TINY_VISION, discs
from transformers import AutoModel, AutoProcessor

from modeling_quanet import QUANetConfig, QUANetModel
from subitize.models.backbones import SIGLIP
from subitize.models.families import QUANet

POINTS = [[[20, 20], [60, 40], [90, 70]], [[50, 50]]]
PROCESSORS = {}


@pytest.fixture(params=["bert", "clip", "siglip"])
def build(request, tiny_backbones):
    def build(**settings):
        torch.manual_seed(0)
        if request.param == "bert":
            config = QUANet.new_config(**tiny_backbones, **settings)
        else:
            vision = {"model_type": "dinov2", **TINY_VISION}
            grounding = {"clip_tokens": 12, "reference_words": 30}
            if request.param == "clip":
                grounding |= {"clip_config": TINY_CLIP}
            else:
                grounding |= {"siglip_config": TINY_SIGLIP, "text_backbone": SIGLIP}
            grounding |= {"known_words": ["ball"], "normalize_tokens": True}
            always = {"presence_threshold": -1.0}
            config = QUANetConfig(
                vision_config=vision, **grounding, **always, **TINY_HEAD, **settings
            )
        model = QUANetModel(config).eval()
        if model.grounder is not None:
            model.grounder.words.normal_()
            model.recogniser.words.normal_(std=9)
        model.freeze_backbones()
        if request.param not in PROCESSORS:  # a tokenizer takes a second to load
            PROCESSORS[request.param] = QUANet.new_processor(config, short_side=6)
        return model, PROCESSORS[request.param]

    return build


def inputs(processor, points=None):
    return processor([discs(p, (112, 84), 9) for p in POINTS], ["balls", "ball"], points=points)


def test_count_is_the_sum_of_a_map_on_a_non_square_grid(build):
    model, processor = build()
    output = model(**inputs(processor))
    assert output.density_map.shape == (2, 24, 32)
    assert (output.density_map > 0).all()
    torch.testing.assert_close(output.count, output.density_map.sum((1, 2)))


def test_a_photo_counts_the_same_alone_and_in_a_batch_and_whatever_its_labels(build):
    model, processor = build()
    alone = model(**processor(discs(POINTS[1], (112, 84), 9), "ball")).count
    torch.testing.assert_close(model(**inputs(processor)).count[1:], alone)
    torch.testing.assert_close(model(**inputs(processor, POINTS)).count[1:], alone)


def test_the_prompt_reaches_the_map(build):
    model, processor = build()
    first, second = model(**processor([discs([], (84, 84))] * 2, ["balls", "objects"])).density_map
    assert not torch.allclose(first, second)


def test_only_tuned_blocks_and_new_layers_get_gradients(build):
    model, processor = build()
    model.train()(**inputs(processor, POINTS)).loss.backward()
    moved = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    for part in ("layer.1.", "interaction.3", "adapters.1.attention", "excitation", "decoder.gate"):
        assert any(part in name for name in moved), part
    assert not any("layer.0." in name or name.startswith("text.") for name in moved)


def test_alignment_trains_the_vision_encoder(build):
    model, processor = build()
    model(**inputs(processor, POINTS)).losses["alignment"].backward()
    assert model.vision.backbone.encoder.layer[1].mlp.fc2.weight.grad.any()


@pytest.mark.parametrize(
    ("switch", "part"),
    [
        ("use_cnn_stream", "decoder.cnn"),
        ("use_transformer_stream", "decoder.transformer"),
        ("use_t2c_attention", "adapters.0.attention"),
        ("use_t2c_excitation", "adapters.0.excitation"),
        ("use_gate", "decoder.gate"),
    ],
)
def test_each_ablation_removes_its_part_and_still_trains(build, switch, part):
    assert any(part in name for name in build()[0].state_dict())
    model, processor = build(**{switch: False})
    assert not any(part in name for name in model.state_dict())
    assert model(**inputs(processor, POINTS)).loss.isfinite()


@pytest.mark.parametrize("off", ["counting", "alignment", "ranking"])
def test_equation_4_is_the_sum_of_the_terms_that_are_on(build, off):
    model, processor = build(regional_weight=0, spacing_weight=0)
    whole = model(**inputs(processor, POINTS))
    assert set(whole.losses) == {"counting", "alignment", "ranking"}
    setattr(model.config, f"{off}_weight", 0)
    torch.testing.assert_close(
        model(**inputs(processor, POINTS)).loss, whole.loss - whole.losses[off]
    )


def test_the_object_head_and_the_matcher_learn_from_examples_with_no_prompt(build):
    model, processor = build(object_head=True, takes_examples=True)
    batch = inputs(processor, POINTS)
    boxes = batch["labels"]["boxes"][:, :1]
    examples = {"boxes": boxes, "sizes": boxes[..., 2:], "mask": torch.ones(2, 1).bool()}
    examples["photos"] = torch.arange(2)
    labels = batch["labels"] | {f"example_{k}": v for k, v in examples.items()}
    output = model.train()(batch["pixel_values"], labels=labels)
    output.loss.backward()
    assert output.boxes.shape == (*output.scores.shape, 4)
    for layer in (model.object_head.box, model.object_head.lone_score, model.matcher.size):
        assert layer.weight.grad.any()


def test_kept_features_give_the_same_loss_as_pixels(build):
    model, processor = build()
    batch = inputs(processor, POINTS)
    features = model.features(batch["pixel_values"], 12)
    with model.vision.register_forward_hook(lambda *_: pytest.fail("the encoder ran")):
        kept = model(**batch, features=features).loss
    torch.testing.assert_close(kept, model(**batch).loss)


def test_a_reloaded_model_gives_the_same_map(build, tmp_path):
    model, processor = build(use_gate=False)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    again = AutoModel.from_pretrained(tmp_path)(**inputs(AutoProcessor.from_pretrained(tmp_path)))
    torch.testing.assert_close(again.density_map, model(**inputs(processor)).density_map)


def test_mixed_precision_stays_near_full_precision(build):
    model, processor = build()
    exact = model(**inputs(processor, POINTS))
    with torch.autocast("cpu", torch.bfloat16):
        mixed = model(**inputs(processor, POINTS))
    mixed.loss.backward()
    torch.testing.assert_close(mixed.count, exact.count, rtol=0.1, atol=0)


def test_impossible_settings_are_refused(tiny_backbones):
    with pytest.raises(ValueError, match="stream"):
        QUANetConfig(use_cnn_stream=False, use_transformer_stream=False)
    with pytest.raises(ValueError, match="Upgrade"):
        QUANetConfig(format_version=99)
    with pytest.raises(ValueError, match="use_gait"):
        QUANet.new_config(**tiny_backbones, use_gait=False)


def test_linear_streams_start_from_an_empty_map(build):
    model, processor = build(positive_density=False)
    assert not model(**inputs(processor)).density_map.any()
