"""DE-CLIP's equations against values worked out by hand, and the model on tiny random weights."""

import math

import open_clip
import pytest
import torch
import torch.nn.functional as F
from conftest import discs
from PIL import Image
from skimage import data as sample_photos
from transformers import AutoModel, AutoProcessor

from modeling_declip import DECLIPConfig
from modeling_declip.encoders_declip import embed_text, embed_tiles, run_prompted
from modeling_declip.losses_declip import (
    alignment_ranking_loss,
    nesting_loss,
    number_weights,
    scale_loss,
)
from modeling_declip.processing_declip import nested_crops
from subitize.models.families import DECLIP
from subitize.models.loading import counter_for, trained_tensors, untrained

EXPECTED = {"readout": "expected", "own_numbers": [0, 4, 40], "crops": 2}
PHOTO = discs([[40, 40], [100, 60]], (160, 120))


@pytest.fixture
def build(tiny_clip):
    def build(**settings):
        torch.manual_seed(0)
        config = DECLIP.new_config(**tiny_clip | settings)
        model = untrained(config).eval()
        model.freeze_backbones()
        return model, DECLIP.new_processor(config)

    return build


def test_equation_1_nests_crops_about_the_centre():
    crops = nested_crops((10, 0, 130, 60), 6)
    assert [crops[0], crops[2], crops[5]] == [
        pytest.approx(box) for box in [(60, 25, 80, 35), (40, 15, 100, 45), (10, 0, 130, 60)]
    ]


def test_equation_2_spaces_the_numbers():
    assert DECLIPConfig().numbers == [20, 55, 90, 125, 160, 195]
    assert DECLIPConfig(first_number=10, number_step=25, crops=3).numbers == [10, 35, 60]


def test_equation_3_charges_each_prompt_within_the_margin_of_the_crops_own():
    similarities = torch.tensor([[5.0, 4.5, 1.0], [3.0, 2.0, 2.0], [0.0, 1.0, 9.0]])
    loss = alignment_ranking_loss(similarities, torch.arange(3), margin=1)
    assert loss.tolist() == [0.5, 2 + 1, 0]


def test_equations_4_and_5_replace_the_prompts_outputs_up_to_the_depth():
    seen = []

    def block(hidden, attn_mask):
        seen.append(hidden[0, :, 0].tolist())
        return hidden + 1

    prompts = torch.tensor([[[100.0]], [[200.0]]])
    output = run_prompted([block] * 3, torch.tensor([[[0.0], [10.0]]]), prompts, causal=False)
    assert seen == [[0, 100, 10], [1, 200, 11], [2, 201, 12]]
    assert output.flatten().tolist() == [3, 13]


def test_equations_6_and_7_carry_each_side_into_the_other_layer_by_layer(build):
    prompts = build(prompt_depth=3)[0].prompts
    text, image = prompts()
    assert torch.equal(text[0], prompts.text[0])
    for fused, other in ((text, prompts.image), (image, prompts.text)):
        (gradient,) = torch.autograd.grad(fused[1].square().sum(), other, retain_graph=True)
        assert gradient.flatten(1).any(1).tolist() == [False, True, False]


def test_a_count_is_shared_between_its_two_nearest_numbers():
    weights = number_weights(torch.tensor([0, 1, 13, 99.0]), torch.tensor([0, 4, 40.0]))
    assert weights.tolist() == [[1, 0, 0], [0.75, 0.25, 0], [0, 0.75, 0.25], [0, 0, 1]]


def test_the_scale_loss_ignores_patches_that_the_detector_could_not_count():
    similarities, known = torch.zeros(2, 2), torch.tensor([True, False])
    loss = scale_loss(
        similarities, torch.tensor([1, 9.0]), torch.tensor([2, 0.0]), known, torch.tensor([0, 4.0])
    )
    assert loss.item() == pytest.approx(math.log(2) / 2 + 1 / (2 + 5))


def test_a_crop_must_count_as_the_middle_of_the_next():
    even = torch.ones(1, 2, 14, 14) * torch.tensor([0.25, 1])[:, None, None]
    assert nesting_loss(even).item() == pytest.approx(0, abs=1e-6)
    assert nesting_loss(torch.ones(1, 2, 14, 14)).item() == pytest.approx(math.log(201 / 54))


def test_with_no_prompts_it_is_open_clip_and_with_them_it_trains_0_8_million_values():
    clip, _, transform = open_clip.create_model_and_transforms("ViT-B-16-quickgelu", "openai")
    model, photo = untrained(DECLIP.new_config()).eval(), Image.fromarray(sample_photos.astronaut())
    sentences = ["There are 20 persons in the crowd", "a cat"]
    tile = DECLIP.new_processor(model.config).pixels(photo, (0, 0, 512, 512))[None]
    with torch.no_grad():
        text = clip.eval().encode_text(open_clip.tokenize(sentences), normalize=True)
        image = clip.encode_image(transform(photo)[None], normalize=True)
        ours = embed_text(model.clip, model.sentence_ids(sentences)), embed_tiles(model.clip, tile)
    torch.testing.assert_close(ours[0], text, atol=1e-4, rtol=0)
    torch.testing.assert_close(ours[1][:, 0], image, atol=1e-4, rtol=0)
    assert round(sum(t.numel() for t in trained_tensors(model).values()) / 1e6, 1) == 0.8
    assert counter_for(model, DECLIP.new_processor(model.config, grid=1), "cpu")(
        sample_photos.brick()
    ).count == pytest.approx(0)  # the filters drop every tile, and then nothing is counted


@pytest.mark.parametrize(
    ("kind", "parts"),
    [
        ("fused", {"text", "image", "fusion"}),
        ("separate", {"text", "image"}),
        ("text", {"text"}),
        ("image", {"image"}),
    ],
)
def test_each_ablation_trains_its_prompts_and_never_clip(build, kind, parts):
    model, processor = build(prompts=kind, margin=100)
    model.train()(**processor([PHOTO, PHOTO.rotate(90)], training=True)).loss.backward()
    moved = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert {name.split(".")[1] for name in moved} == parts


@pytest.mark.parametrize("residual", ["own", "other"])
@torch.no_grad()
def test_a_fused_prompt_is_added_to_its_own_sides_or_to_the_others(build, residual):
    prompts = build(residual=residual)[0].prompts
    fusion, (text, image) = prompts.fusion, (prompts.text[1:], prompts.image[1:])
    for parameter in (*fusion.norm.parameters(), *fusion.feed_forward.parameters()):
        parameter.zero_()  # so T' is 0 while it is narrow
    own = text + fusion.linear[0].bias
    other = fusion.linear[0](fusion.narrow[1](image))
    torch.testing.assert_close(prompts()[0][1:], own if residual == "own" else other)


def test_each_tile_lands_in_its_place_on_a_map_that_sums_to_the_count(build):
    model, processor = build(**EXPECTED)
    pixels = processor(PHOTO.resize((200, 100))).pixel_values
    output = model(pixels)
    assert output.density_map.shape == (1, 2 * 2, 4 * 2)
    torch.testing.assert_close(output.count, output.density_map.sum((1, 2)))
    alone = model(pixels[..., 32:64, 64:96]).density_map
    torch.testing.assert_close(output.density_map[:, 2:4, 4:6], alone)


def test_zooming_replaces_a_full_tile_with_the_sum_of_its_quarters(build):
    model, processor = build(**EXPECTED)
    photo, processor.grid = PHOTO.resize((32, 32)), 2
    quarters = counter_for(model, processor, "cpu")(photo).count
    processor.grid, processor.zoom_above = 1, 1e-6
    assert counter_for(model, processor, "cpu")(photo).count == pytest.approx(quarters, rel=1e-5)


def test_text_is_embedded_once_but_again_after_the_weights_change(build):
    model, _ = build()
    with torch.no_grad():
        first = model.constants()
        assert model.constants() is first
        model.prompts.text.add_(torch.randn_like(model.prompts.text))
        assert not torch.allclose(model.constants().text, first.text)
    assert F.cosine_similarity(first.text[:1], first.text[1:]).max() < 1


def test_a_reloaded_model_gives_the_same_map(build, tmp_path):
    model, processor = build(**EXPECTED)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    again = AutoModel.from_pretrained(tmp_path)(**AutoProcessor.from_pretrained(tmp_path)(PHOTO))
    torch.testing.assert_close(again.density_map, model(**processor(PHOTO)).density_map)


@pytest.mark.parametrize("prompt", ["People.", "How many people are there?", "the crowd", "heads"])
def test_people_can_be_asked_for_in_several_ways(build, prompt):
    assert build()[1](PHOTO, prompt).pixel_values.shape == (1, 3, 96, 96)


@pytest.mark.parametrize("prompt", ["cars", "people in red", "women", "crowd of penguins"])
def test_anything_else_is_sent_to_quanet(build, prompt):
    with pytest.raises(ValueError, match="QUANet"):
        counter_for(*build(), "cpu")(PHOTO, prompt=prompt)


@pytest.mark.parametrize(
    "settings",
    [{"prompts": "both"}, {"crops": 1}, {"number_step": 0}, {"scale_weight": 1}, {"depth": 3}],
)
def test_impossible_settings_are_refused(build, settings):
    with pytest.raises(ValueError):
        build(**settings)
