"""The processor for which loops are compiled: this machine's own."""

from functools import cache

import llvmlite.binding as llvm

ENTRY = "batchcredal_entry"  # the name of the one function that an object file exports


@cache
def processor_name() -> tuple[str, str, str]:
    """Return LLVM's names for the platform, the processor and the instructions that it has."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def target_machine() -> llvm.TargetMachine:
    platform, processor, features = processor_name()
    target = llvm.Target.from_triple(platform)
    return target.create_target_machine(processor, features, opt=3, codemodel="jitdefault", jit=True)
