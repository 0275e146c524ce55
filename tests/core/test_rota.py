import anyio
import pytest

from gridmgr.core.endpoints.polling import Rota


async def test_extra_polls_of_one_ce_take_turns_and_a_slow_one_books_only_so_much(monkeypatch):
    monkeypatch.setattr(anyio, "current_time", lambda: 100)
    rota = Rota()
    assert [rota.book(duration) for duration in (0.1, 0.1, 300, 0.1)] == pytest.approx(
        [100, 100.4, 100.8, 102.8]
    )
    monkeypatch.setattr(anyio, "current_time", lambda: 200)
    assert rota.book(0.1) == 200
