; What the native core shares with tvm_ffi and the C library.
;
; The core is LLVM's assembly language because LLVM is the one compiler that every install has.
; It suits any 64-bit POSIX system. A function named __tvm_ffi_NAME is the PackedFunc NAME: it takes
; an unused handle, its arguments, their count and room for its result, and gives 0 or -1.

%Any = type { i32, i32, i64 }  ; TVMFFIAny: a type index, padding and the value.

declare void @TVMFFIErrorSetRaisedFromCStr(ptr, ptr)
declare void @TVMFFIErrorSetRaised(ptr)
declare void @TVMFFIErrorMoveFromRaised(ptr)
declare i32 @TVMFFIObjectDecRef(ptr)
declare i32 @TVMFFIEnvModRegisterContextSymbol(ptr, ptr)

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)

define internal i64 @integer_argument(ptr %args, i64 %position) {
  %at = getelementptr %Any, ptr %args, i64 %position, i32 2
  %value = load i64, ptr %at
  ret i64 %value
}

define internal void @set_result(ptr %result, i32 %type_index, i64 %value) {
  %typed = insertvalue %Any zeroinitializer, i32 %type_index, 0
  %whole = insertvalue %Any %typed, i64 %value, 2
  store %Any %whole, ptr %result
  ret void
}

@launch_name = private constant [27 x i8] c"__R2PBackendParallelLaunch\00"
@alloc_name = private constant [27 x i8] c"__R2PBackendAllocWorkspace\00"
@free_name = private constant [26 x i8] c"__R2PBackendFreeWorkspace\00"

; serve(): kernels that are loaded from now on get their threads and their workspace here.
define i32 @__tvm_ffi_serve(ptr %handle, ptr %args, i32 %count, ptr %result) {
  call i32 @TVMFFIEnvModRegisterContextSymbol(ptr @launch_name, ptr @parallel_launch)
  call i32 @TVMFFIEnvModRegisterContextSymbol(ptr @alloc_name, ptr @alloc_workspace)
  call i32 @TVMFFIEnvModRegisterContextSymbol(ptr @free_name, ptr @free_workspace)
  ret i32 0
}
