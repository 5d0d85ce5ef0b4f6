"""Run a serial body over numbered tasks on a team of threads, from Python or compiled code.

The body and its arguments are reduced to two addresses, so one loop, compiled once, serves
every kernel. Worker w starts with task w and then claims whichever is next.
"""

import functools
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastml_kernels.runtime.compile import Function, helper, kernel

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_NEXT, _COUNT, _CODE, _EXCEPTION, _ARGUMENTS = range(5)


class Team(NamedTuple):
    """Threads that `threads` has lent; valid inside its `with` block only."""

    size: int
    loop: int  # address of loop(n_workers, worker, frame, board)
    board: int


SERIAL = Team(1, 0, 0)


def _call(builder: ir.IRBuilder, address: ir.Value, args: list[ir.Value]) -> ir.Value:
    kind = ir.FunctionType(_I64, [_I64] * len(args))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), args)


@intrinsic
def call_worker(_: Any, worker: Any, index: Any, frame: Any) -> Any:
    """Let the thread work through tasks as worker `index`."""
    signature = types.int64(types.int64, types.int64, types.int64)
    return signature, lambda context, builder, _, args: _call(builder, args[0], args[1:])


def _define_worker(context: Any, module: ir.Module, frame_type: ir.Type, body: Any) -> ir.Function:
    """Emit worker(index, frame), which runs tasks until none is left or one raises."""
    function = ir.Function(module, ir.FunctionType(_I64, [_I64] * 2), module.get_unique_name("run"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    entry, check, run, failed, claim, done = (function.append_basic_block() for _ in range(6))
    builder, index = ir.IRBuilder(entry), function.args[0]
    field = functools.partial(
        cgutils.gep_inbounds, builder, builder.inttoptr(function.args[1], frame_type), 0
    )
    count, args = builder.load(field(_COUNT)), builder.load(field(_ARGUMENTS))
    builder.branch(check)

    builder.position_at_end(check)
    task = builder.phi(_I64)
    task.add_incoming(index, entry)
    builder.cbranch(builder.icmp_signed("<", task, count), run, done)

    builder.position_at_end(run)
    values = [task, index, *cgutils.unpack_tuple(builder, args)]
    status, _ = context.call_internal_no_propagate(builder, body.fndesc, body.signature, values)
    builder.cbranch(status.is_error, failed, claim)

    builder.position_at_end(failed)
    builder.store(status.code, field(_CODE))
    builder.store(status.excinfoptr, field(_EXCEPTION))
    builder.atomic_rmw("add", field(_NEXT), count, "monotonic")
    builder.branch(done)

    builder.position_at_end(claim)
    task.add_incoming(builder.atomic_rmw("add", field(_NEXT), _I64(1), "monotonic"), claim)
    builder.branch(check)

    builder.position_at_end(done)
    builder.ret(_I64(0))
    return function


@intrinsic
def _spread(typing_context: Any, body: Any, team: Any, n_tasks: Any, args: Any) -> Any:
    call = body.get_call_type(typing_context, (types.int64, types.int64, *args), {})
    compiled = body.dispatcher.overloads[call.args]

    def generate(context: Any, builder: ir.IRBuilder, _: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
        size, loop, board = cgutils.unpack_tuple(builder, values[1])
        count = values[2]
        size = builder.select(builder.icmp_signed("<", count, size), count, size)
        no_exception = context.call_conv._get_excinfo_argument(builder.function).type.pointee(None)
        fields = [size, count, _I32(0), no_exception, values[3]]
        frame = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        worker = _define_worker(context, builder.module, frame.type, compiled)
        address = builder.ptrtoint(frame, _I64)
        with builder.if_else(builder.icmp_signed(">", size, _I64(1))) as (several, one):
            with several:
                _call(builder, loop, [size, builder.ptrtoint(worker, _I64), address, board])
            with one:
                builder.call(worker, [_I64(0), address])
        code, exception = (
            builder.load(cgutils.gep_inbounds(builder, frame, 0, field))
            for field in (_CODE, _EXCEPTION)
        )
        status = context.call_conv._get_return_status(builder, code, exception)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.void(body, team, types.int64, args), generate


def parallel(function: Function | None = None, **options: Any) -> Any:
    """Turn `body(task, worker, *args)` into a kernel `body(team, n_tasks, *args)`.

    It runs once for each task below `n_tasks`, in any order. `worker` is below `team.size` and
    picks a thread's scratch memory. For results that ignore the thread count, let neither the
    tasks' bounds nor the order of a floating-point sum depend on it. Options are `kernel`'s.
    """
    if function is None:
        return functools.partial(parallel, **options)
    body = helper(function, **options)

    def launch(team: Team, n_tasks: int, *args: Any) -> None:
        _spread(body, team, n_tasks, args)

    for name in "__module__", "__name__", "__qualname__", "__doc__":
        setattr(launch, name, getattr(function, name))
    # The cache finds its directory from the code's file.
    launch.__code__ = launch.__code__.replace(co_filename=function.__code__.co_filename)
    return kernel(launch, allocates=options.get("allocates", False))
