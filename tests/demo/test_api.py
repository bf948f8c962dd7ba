"""The demo's API, and the service behind it."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import discs, jittered_grid
from gradio_client import Client, handle_file

from subitize import demo
from subitize.counting.pipeline import OpenPhoto
from subitize.demo.actions import EXAMPLES
from subitize.demo.service import KEPT_PHOTOS, Count, Service


@pytest.fixture(scope="module")
def address(counter):
    page = demo.serve(counter, prevent_thread_lock=True)
    yield page.local_url
    page.close()


def test_the_api_gives_the_librarys_count_and_encodes_a_photo_once(address, counter, coins_file):
    assert address.startswith("http://127.0.0.1:")
    client, passes = Client(address), []
    answer = client.predict(handle_file(coins_file), "coins", api_name="/count")
    with counter.counting_model().vision.register_forward_hook(lambda *_: passes.append(1)):
        assert client.predict(handle_file(coins_file), "horses", api_name="/count")["count"] < 0.5
        assert not passes
        client.predict(handle_file(EXAMPLES / "balls.jpg"), "horses", api_name="/count")
        assert passes
    assert answer["count"] == pytest.approx(counter(coins_file, prompt="coins").count)
    assert len(answer["points"]) == round(answer["count"])


def test_eight_clients_each_get_their_own_answers(address, counter, tmp_path):
    photos = [tmp_path / str(number) / "photo.png" for number in range(8)]
    for number, path in enumerate(photos):
        path.parent.mkdir()
        discs(jittered_grid(number + 2, 2, (336, 336)), (336, 336)).save(path)
    expected = [result.count for result in counter(photos, prompt="balls")]

    def visit(path):
        client = Client(address, verbose=False)
        return [
            client.predict(handle_file(path), "balls", api_name="/count")["count"] for _ in range(2)
        ]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(visit, photos)) == [pytest.approx([count] * 2) for count in expected]
    assert len({round(count) for count in expected}) == 8
    gc.collect()
    assert sum(type(each) is OpenPhoto for each in gc.get_objects()) <= KEPT_PHOTOS


def test_on_zero_gpu_every_count_goes_through_the_wrapper_and_can_be_pickled(
    counter, declip, coins_file, monkeypatch
):
    def on_gpu(task):
        return lambda *arguments: pickle.loads(pickle.dumps(calls.append(1) or task(*arguments)))

    calls = []
    with monkeypatch.context() as patch:
        patch.setattr(counter, "device", torch.device("cuda"))
        patch.setattr("subitize.demo.service.load", lambda *_: declip)
        service = Service(counter, on_gpu)
    assert service.counters.keys() == {"quanet", "declip"}
    assert service.count(Count(str(coins_file), "quanet", ["coins"]))[0].count == 24
    with pytest.raises(ValueError, match=r"^This is not an image file of a known format\.$"):
        service.count(Count(__file__, "quanet", ["coins"]))
    assert len(calls) == 2


def test_the_api_takes_several_names_and_examples(address, coins_file):
    client, image = Client(address, verbose=False), handle_file(coins_file)
    answer = client.predict(image=image, prompt="coins, horses", model="quanet", api_name="/count")
    assert [(each["prompt"], each["count"]) for each in answer["results"]] == [
        ("coins", 24),
        ("horses", 0),
    ]
    answer = client.predict(image, examples=[[22, 32, 68, 76], [100, 56]], api_name="/count")
    assert answer["count"] == len(answer["boxes"]) == len(answer["scores"]) == 24
    assert answer["range"][0] <= 24 <= answer["range"][1] and "doubt" in answer
