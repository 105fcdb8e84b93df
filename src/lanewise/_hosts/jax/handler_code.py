"""The function that XLA calls, in LLVM assembly, so that no C compiler is needed.

It gathers a call's addresses for `handler.py`, and does what a Python callback cannot:
- XLA's threads flush denormal numbers to zero, and ours must all round alike.
- A signal can end a callback before its `try`, which must not pass for success.
- No thread may enter Python once the interpreter has begun to exit.
"""

from ctypes import Structure, c_int64, c_void_p, sizeof

from lanewise._hosts.jax import abi
from lanewise._hosts.jax.abi import Api, Attrs, Buffer, Buffers, CallFrame, Scalar


class State(Structure):
    _fields_ = (
        ("callback", c_void_p),
        # The `ErrorArgs` for a call that Python has not finished.
        ("unfinished", c_void_p),
        ("running", c_int64),
        ("closed", c_int64),
    )


def _load(name: str, kind: str, base: str, offset: int) -> str:
    return (
        f"%{name}.at = getelementptr i8, ptr {base}, i64 {offset}\n"
        f"  %{name} = load {kind}, ptr %{name}.at"
    )


def text() -> str:
    state, version, (major, minor) = "@state", abi.Metadata.api_version.offset, abi.VERSION
    return f"""
@state = global [{sizeof(State)} x i8] zeroinitializer, align 8
@usual = internal global [64 x i64] zeroinitializer
declare i32 @fegetenv(ptr)
declare i32 @fesetenv(ptr)

define void @start() {{
  call i32 @fegetenv(ptr @usual)
  ret void
}}

define internal void @gather(ptr %items, i64 %count, ptr %addresses) {{
first:
  br label %test
test:
  %k = phi i64 [0, %first], [%next, %copy]
  %more = icmp slt i64 %k, %count
  br i1 %more, label %copy, label %done
copy:
  %item = getelementptr ptr, ptr %items, i64 %k
  %buffer = load ptr, ptr %item
  {_load("data", "ptr", "%buffer", Buffer.data.offset)}
  %place = getelementptr ptr, ptr %addresses, i64 %k
  store ptr %data, ptr %place
  %next = add i64 %k, 1
  br label %test
done:
  ret void
}}

define ptr @handler(ptr %frame) {{
first:
  %theirs = alloca [64 x i64]
  %outcome = alloca ptr
  {_load("extension", "ptr", "%frame", CallFrame.extension_start.offset)}
  %is_plain = icmp eq ptr %extension, null
  br i1 %is_plain, label %execute, label %extended
extended:
  {_load("kind", "i32", "%extension", abi.MetadataExtension.type.offset)}
  %asks = icmp eq i32 %kind, {abi.METADATA_EXTENSION}
  br i1 %asks, label %describe, label %execute
describe:
  {_load("metadata", "ptr", "%extension", abi.MetadataExtension.metadata.offset)}
  %version = getelementptr i8, ptr %metadata, i64 {version}
  store {{i64, ptr, i32, i32}} {{i64 {sizeof(abi.Version)}, ptr null, i32 {major}, i32 {minor}}}, ptr %version
  %traits = getelementptr i8, ptr %metadata, i64 {abi.Metadata.traits.offset}
  store i32 0, ptr %traits
  ret ptr null
execute:
  {_load("api", "ptr", "%frame", CallFrame.api.offset)}
  {_load("inputs", "i64", "%frame", CallFrame.args.offset + Buffers.size.offset)}
  {_load("args", "ptr", "%frame", CallFrame.args.offset + Buffers.items.offset)}
  {_load("outputs", "i64", "%frame", CallFrame.rets.offset + Buffers.size.offset)}
  {_load("rets", "ptr", "%frame", CallFrame.rets.offset + Buffers.items.offset)}
  {_load("attrs", "ptr", "%frame", CallFrame.attrs.offset + Attrs.items.offset)}
  %scalar = load ptr, ptr %attrs
  {_load("value", "ptr", "%scalar", Scalar.value.offset)}
  %site = load i64, ptr %value
  %count = add i64 %inputs, %outputs
  %addresses = alloca ptr, i64 %count
  %results = getelementptr ptr, ptr %addresses, i64 %inputs
  call void @gather(ptr %args, i64 %inputs, ptr %addresses)
  call void @gather(ptr %rets, i64 %outputs, ptr %results)
  store ptr %frame, ptr %outcome
  %running = getelementptr i8, ptr {state}, i64 {State.running.offset}
  atomicrmw add ptr %running, i64 1 seq_cst
  %gate = getelementptr i8, ptr {state}, i64 {State.closed.offset}
  %closed = load atomic i64, ptr %gate seq_cst, align 8
  %is_open = icmp eq i64 %closed, 0
  br i1 %is_open, label %python, label %leave
python:
  call i32 @fegetenv(ptr %theirs)
  call i32 @fesetenv(ptr @usual)
  {_load("callback", "ptr", state, State.callback.offset)}
  call void %callback(i64 %site, ptr %addresses, ptr %api, ptr %outcome)
  call i32 @fesetenv(ptr %theirs)
  br label %leave
leave:
  atomicrmw sub ptr %running, i64 1 seq_cst
  %error = load ptr, ptr %outcome
  %is_unset = icmp eq ptr %error, %frame
  br i1 %is_unset, label %abandon, label %finish
finish:
  ret ptr %error
abandon:
  {_load("create", "ptr", "%api", Api.error_create.offset)}
  {_load("unfinished", "ptr", state, State.unfinished.offset)}
  %cancelled = call ptr %create(ptr %unfinished)
  ret ptr %cancelled
}}
"""  # noqa: E501
