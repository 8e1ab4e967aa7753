; What only an x86 CPU can say of itself.

; cpuid(leaf, subleaf, register): what the instruction leaves in EAX, EBX, ECX or EDX, from 0.
define i32 @__tvm_ffi_cpuid(ptr %handle, ptr %args, i32 %count, ptr %result) {
  %registers = alloca { i32, i32, i32, i32 }
  %leaf = call i64 @integer_argument(ptr %args, i64 0)
  %subleaf = call i64 @integer_argument(ptr %args, i64 1)
  %which = call i64 @integer_argument(ptr %args, i64 2)
  %all = call { i32, i32, i32, i32 }
    asm sideeffect "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i64 %leaf, i64 %subleaf)
  store { i32, i32, i32, i32 } %all, ptr %registers
  %at = getelementptr i32, ptr %registers, i64 %which
  %short = load i32, ptr %at
  %value = zext i32 %short to i64
  call void @set_result(ptr %result, i32 1, i64 %value)
  ret i32 0
}

; xcr0(): the kinds of register that the operating system saves. It needs CPUID's OSXSAVE.
define i32 @__tvm_ffi_xcr0(ptr %handle, ptr %args, i32 %count, ptr %result) {
  %both = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %low = extractvalue { i32, i32 } %both, 0
  %value = zext i32 %low to i64
  call void @set_result(ptr %result, i32 1, i64 %value)
  ret i32 0
}
