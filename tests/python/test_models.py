"""A real GPT-2 from transformers, small and with random weights."""

import copy

import pytest
import torch
import transformers
from tensors import IS_SIMULATED

LENGTHS = (17, 64, 33, 120, 8, 96)


@pytest.fixture(scope="module")
def on_cpu():
    torch.manual_seed(0)
    shape = {"n_layer": 2, "n_embd": 128, "n_head": 4, "vocab_size": 2000, "n_positions": 128}
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(
        **shape, **no_dropout, bos_token_id=0, eos_token_id=None, attn_implementation="eager"
    )
    return transformers.GPT2LMHeadModel(config)


def tokens(length):
    return torch.randint(2000, (4, length), generator=torch.Generator().manual_seed(length))


def train(model):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for length in LENGTHS:
        batch = tokens(length).to(model.device)
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def test_training(on_cpu):
    model = copy.deepcopy(on_cpu).cuda()
    train(model)
    settled = torch.cuda.memory_allocated()
    assert torch.cuda.max_memory_allocated() > settled
    losses = train(model)
    assert torch.cuda.memory_allocated() == settled
    if not IS_SIMULATED:
        reference = copy.deepcopy(on_cpu)
        train(reference)
        assert losses == pytest.approx(train(reference), rel=1e-3)


def test_loading_and_serving_on_eight_streams(on_cpu, tmp_path):
    on_cpu.save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(
        tmp_path, device_map="cuda", use_kernels=False, attn_implementation="eager"
    )
    assert torch.equal(model.lm_head.weight.cpu(), on_cpu.lm_head.weight)
    streams, answers = [torch.cuda.Stream() for _ in range(8)], []
    with torch.no_grad():
        for length, stream in zip(LENGTHS * 4, streams * 3, strict=True):
            with torch.cuda.stream(stream):
                prompt = tokens(length).pin_memory().to("cuda", non_blocking=True)
                cache = model(prompt[:, :-1]).past_key_values
                answers.append((length, model(prompt[:, -1:], past_key_values=cache).logits))
        torch.cuda.synchronize()
        for length, logits in answers:
            expected = on_cpu(tokens(length)).logits[:, -1:]
            assert logits.shape == expected.shape
            assert IS_SIMULATED or torch.allclose(logits.cpu(), expected, atol=1e-3)
