"""What changes from step to step, or skips one."""

import numpy as np
import pytest

from calotype import InputError, NoticeEvent
from calotype.sampling.denoisers import StepCache
from tests.support.pictures import images, psnr


def pixels(engine, request):
    return images(engine, request)[0].pixels


def test_edits_change_the_prompt_between_steps(engine, job):
    def made(prompt, **fields):
        return pixels(engine, job(prompt=prompt, steps=2, sampler="euler", **fields)).tobytes()

    assert made("[cat:dog:0]") == made("dog")
    assert made("[cat:dog:0.5]") == made("[cat|dog]") == made("[cat:dog:1]")
    assert len({made("[cat|dog]"), made("[dog|cat]"), made("cat"), made("dog")}) == 4
    assert made("[cat:dog:1.0]", hires=1) not in (made("cat", hires=1), made("dog", hires=1))


def test_an_edit_may_change_the_number_of_chunks(engine, job):
    request = job(prompt=f"[cat:{'dog ' * 80}:0.5]")
    assert engine.describe(request).tokens == 80
    assert pixels(engine, request).std() > 5


def test_too_many_edited_texts_are_refused(engine, job):
    with pytest.raises(InputError, match="64 texts"):
        engine.describe(job(prompt="".join(f"[a:{n}]" for n in range(1, 70)), steps=70))


def test_a_variation_moves_away_from_the_seeds_picture(engine, job):
    plain = pixels(engine, job())
    none, some, more, all_of_it = (pixels(engine, job(variation=(7, x))) for x in (0, 0.05, 0.5, 1))
    assert np.array_equal(none, plain)
    assert psnr(some, plain) > psnr(more, plain) + 5
    assert psnr(all_of_it, pixels(engine, job(seed=7))) > 60


def test_listed_sigmas_decide_the_steps(engine, job):
    events = list(engine.generate(job(sigmas=(9, 3, 1, 0), steps=2)))
    assert events[-1].request.steps == 3
    assert NoticeEvent("`sigmas` make 3 steps, not 2.") in events
    assert np.array_equal(pixels(engine, events[-1].request), events[-1].pixels)


def test_the_step_cache_skips_steps_and_keeps_the_picture(engine, job, runs):
    def made(**fields):
        runs.clear()
        request = job(
            model=None, prompt="hills", size=(64, 64), steps=20, sampler="euler", **fields
        )
        return pixels(engine, request), sum(graph.name == "UNet" for graph in runs)

    (exact, all_calls), (cached, calls) = made(), made(step_cache=0.2)
    assert all_calls == 20 and 5 < calls < 16
    assert psnr(cached, exact) > 25


def test_the_step_cache_does_not_skip_a_model_whose_answer_jumps():
    sigmas, random, calls = np.linspace(1, 0, 21).tolist(), np.random.default_rng(0), []

    def denoise(latent, sigma):
        calls.append(sigma)
        return latent - sigma * random.normal(size=(1, 64))

    cache = StepCache(denoise, 0.2, sigmas)
    for sigma in sigmas[:-1]:
        cache(random.normal(size=64), sigma)
    assert calls[:14] == sigmas[:14]
