"""For tests that steer a world by hand."""

import functools
import inspect

from tests.sim.world import World


def simulated(test):
    """Runs `async def test(world, ...)` on a virtual clock, with a daemon, checking the promises."""

    @functools.wraps(test)
    def run(**fixtures):
        world = World()

        async def scenario():
            world.start()
            await test(world, **fixtures)

        world.run(scenario)

    del run.__wrapped__
    run.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return run
