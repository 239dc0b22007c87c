"""numba's compiler, rearranged to do each piece of work once. This module relies on numba's private members.

numba optimises and assembles a function for itself, and again inside each caller at every depth. Here a function is
only translated to LLVM code (`Inner`). When Python calls it, that code is linked with its callees' and a wrapper, and
the whole is optimised and assembled once (`Entry`).

Functions outside this package and numba compile as they always do.
"""

import dis
import gc
import operator
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import ir, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.environment import lookup_environment
from numba.core.lowering import Lower
from numba.core.registry import CPUDispatcher
from numba.core.targetconfig import ConfigStack
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _Unassembled(JITCodeLibrary):
    """The LLVM code of one function, which is only ever linked into others."""

    @property
    def codegen(self) -> Any:
        """numba would store the function's Python environment in its machine code."""
        return SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        """Only put variables in registers and drop what is unused, which leaves far less code to copy."""
        builder = self._codegen._pass_builder()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, builder)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _get_module_for_linking(self) -> Any:
        """With its callees, for a caller that numba compiles in its own way."""
        if self._shared_module is None:
            module = self._final_module.clone()
            _link_callees(module, self)
            for function in module.functions:
                if not function.is_declaration and function.linkage.name == "external":
                    function.linkage = "linkonce_odr"
            self._shared_module = module
        return self._shared_module


def _link_callees(module: Any, library: Any) -> None:
    """Link in all that `library` calls at any depth, once each."""
    callees: dict[Any, None] = {}  # in a fixed order, unlike a set
    waiting = [library]
    while waiting:
        for callee in waiting.pop()._linking_libraries:
            if callee not in callees:
                callees[callee] = None
                if isinstance(callee, _Unassembled):
                    waiting.append(callee)
    # The linker skips a shared definition that nothing calls yet, and numba's finished libraries hold only those.
    for callee in sorted(callees, key=lambda each: not isinstance(each, _Unassembled)):
        code = callee._final_module if isinstance(callee, _Unassembled) else callee._get_module_for_linking()
        module.link_in(code, preserve=True)


class _Program(JITCodeLibrary):
    """A wrapper for Python, and all that it calls."""

    exported: tuple[str, ...] = ()

    def _optimize_functions(self, module: Any) -> None:
        """Leave the wrapper unoptimised. It is long, and its time goes in the functions that it calls."""
        for function in module.functions:
            if function.name == self.exported[0]:
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def finalize(self) -> None:
        self._codegen._check_llvm_bugs()
        module = self._final_module
        _link_callees(module, self)
        for function in module.functions:
            if not function.is_declaration and function.name not in self.exported:
                # LLVM may now change its arguments. "internal" would still list its name with the loader, which would
                # hand the changed function to code that numba compiles later.
                function.linkage = "private"
        # Unrolling would add half to the time in LLVM, and the vectoriser interleaves the long loops anyway.
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
        # First only inline, so that reference counts cancel before the loops around them are vectorised.
        passes, builder = self._codegen._module_pass_manager(opt=0, loop_vectorize=False, cost="cheap")
        passes.run(module, builder)
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)
        self._finalize_final_module()
        for variable in module.global_variables:  # a callee needs its Python environment to print, for example
            if (environment := lookup_environment(variable.name)) is not None:
                self._codegen.set_env(variable.name, environment)  # type: ignore[attr-defined]


class _Lower(Lower):
    """Writes a constant whole power as products. numba writes a loop, and counts on LLVM to unroll it."""

    def lower_binop(self, returns: Any, expression: Any, operation: Any) -> Any:
        base, power = self.typeof(expression.lhs.name), self.typeof(expression.rhs.name)
        constant = isinstance(power, types.IntegerLiteral) and power.literal_value > 0
        if not (operation in (operator.pow, operator.ipow) and constant and base in (types.float64, types.int64)):
            return super().lower_binop(returns, expression, operation)
        times = self.builder.fmul if base == types.float64 else self.builder.mul
        square, product = self.loadvar(expression.lhs.name), None
        for bit in reversed(f"{power.literal_value:b}"):  # in the order of numba's loop, so it rounds the same
            if bit == "1":
                product = square if product is None else times(product, square)
            square = times(square, square)
        return self.context.cast(self.builder, product, base, returns)


class _UncountedLower(_Lower):
    """Translates a function without reference counts, whose variables need not be released or kept in memory.

    numba would copy a whole record, such as a design, from memory at each mention of it.
    """

    def init(self) -> None:
        super().init()
        assigned = Counter(each.target.name for block in self.blocks.values() for each in block.find_insts(ir.Assign))
        first = (each.target.name for each in self.blocks[self.firstblk].find_insts(ir.Assign))
        self._fixed = {name: None for name in first if assigned[name] == 1}

    def storevar(self, value: Any, name: str, argidx: int | None = None) -> None:
        if name in self._fixed:
            self._fixed[name] = value
        else:
            super().storevar(value, name, argidx)

    def loadvar(self, name: str) -> Any:
        return self._fixed[name] if name in self._fixed else super().loadvar(name)

    def delvar(self, name: str) -> None:
        pass


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name, lowering_class = "polyaglm_lowering", _Lower


@register_pass(mutates_CFG=True, analysis_only=False)
class _UncountedLowering(NativeLowering):
    _name, lowering_class = "polyaglm_uncounted_lowering", _UncountedLower


def _passes(state: Any) -> Any:
    """numba's passes, less those that would find nothing to do."""
    manager = DefaultPassBuilder.define_nopython_pipeline(state)
    changes: dict[Any, Any] = {NativeLowering: _Lowering}
    if not any(each.opname in ("MAKE_FUNCTION", "BUILD_LIST") for each in dis.get_instructions(state.func_id.code)):
        changes[InlineClosureLikes] = None
    if not (state.flags.nrt or state.flags.debuginfo or state.func_id.is_generator):
        changes[NopythonRewrites] = None  # it fuses expressions that make arrays
        changes[NativeLowering] = _UncountedLowering
    manager.passes = [(kept, label) for each, label in manager.passes if (kept := changes.get(each, each))]
    manager.finalize()
    return manager


class _SharedFlags(Flags):
    """The options that a function's callees inherit, as one object for each combination.

    numba compiles `min` or `np.empty` again for any difference in its caller's options, and compares them slowly.
    """

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


_shared_flags: dict[Any, Any] = {}
_resolved: dict[Any, Any] = {}
_resolve: Any = types.BaseFunction.get_call_type
_compile: Any = Compiler._compile_bytecode


def _shared(flags: Any) -> Any:
    key = flags.nrt, frozenset(flags.fastmath.flags if flags.fastmath else ()), flags.error_model
    if key not in _shared_flags:
        shared = _shared_flags[key] = _SharedFlags()
        shared.nrt, shared.fastmath, shared.error_model = flags.nrt, flags.fastmath, flags.error_model
    return _shared_flags[key]


def _resolve_once(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    """The signature of a call. numba would search all of an operator's forms at each use, in each round of typing."""
    flags = ConfigStack.top_or_none()
    if keywords or not isinstance(flags, _SharedFlags):
        return _resolve(function, context, arguments, keywords)
    key = function, tuple(arguments), flags
    if key not in _resolved:
        signature = _resolve(function, context, arguments, keywords)
        if signature is None:
            return None
        _resolved[key] = signature, function._impl_keys[signature.args]
    signature, implementation = _resolved[key]
    function._impl_keys[signature.args] = implementation
    return signature


def _translate(compiler: Any) -> Any:
    """Run numba's passes as far as LLVM code."""
    state = compiler.state
    state.library = _Unassembled(state.targetctx.codegen(), state.func_id.func_qualname)
    with ConfigStack().enter(_shared(state.flags)):
        _passes(state).run(state)
    state.pipeline = None
    return state.cr


def _translate_if_numbas(compiler: Any) -> Any:
    """numba writes `min`, `np.empty` and the like in Python, and they too need no machine code of their own."""
    state = compiler.state
    if state.flags.no_cpython_wrapper and state.func_id.modname.startswith("numba."):
        return _translate(compiler)
    return _compile(compiler)


@contextmanager
def _economies() -> Iterator[None]:
    """Change numba while one of our functions compiles. Its lock keeps other threads from compiling meanwhile."""
    with ExitStack() as undo:
        for owner, name, value in (
            (types.BaseFunction, "get_call_type", _resolve_once),
            (Compiler, "_compile_bytecode", _translate_if_numbas),
        ):
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if gc.isenabled():  # compiling makes millions of objects, which the collector would search again and again
            gc.disable()
            undo.callback(gc.enable)
        yield


class Inner(Compiler):
    """The pipeline of a function that only compiled code calls."""

    def _compile_bytecode(self) -> Any:
        with _economies():
            return _translate(self)


class Entry(CPUDispatcher):
    """A function that Python calls. Compiled callers get `inner`, the same function compiled by `Inner`."""

    def __init__(self, inner: Any, nogil: bool) -> None:
        super().__init__(inner.py_func, targetoptions=inner.targetoptions)
        self.inner, self.nogil = inner, nogil
        self._compiler._compile_core = self._assemble  # type: ignore[attr-defined]

    @property
    def _numba_type_(self) -> Any:
        return self.inner._numba_type_

    def __reduce__(self) -> Any:
        """Pickle by name, as for a plain function."""
        return self.py_func.__name__

    def _assemble(self, arguments: Any, returns: Any) -> Any:
        with _economies():
            self.inner.compile(tuple(arguments))
            result = self.inner.overloads[tuple(arguments)]
            description, environment = result.fndesc, result.environment
            context = result.target_context.subtarget(environment=environment, fndesc=description)
            program = _Program(context.codegen(), description.qualname)
            program.exported = description.llvm_cpython_wrapper_name, description.llvm_func_name
            program.enable_object_caching()
            program.add_linking_library(result.library)
            with context.push_code_library(program):
                context.create_cpython_wrapper(program, description, environment, result.call_helper, self.nogil)
            entry_point = context.get_executable(program, description, environment)
            return result._replace(library=program, entry_point=entry_point, metadata={})
