; Making and viewing tensors. A tensor's block goes back to the pool when its last owner lets go,
; whether that is TVM, NumPy or PyTorch.
;
; An element type comes as the integer whose bytes are its DLDataType.

; DLTensor: the data, the device's kind and index, the rank, the element type, the shape, the
; strides and the data's offset.
%Tensor = type { ptr, i32, i32, i32, i32, ptr, ptr, i64 }
%Managed = type { %Tensor, ptr, ptr }  ; DLManagedTensor, with its context and its deleter.
%TensorObject = type { [3 x i64], %Tensor }  ; As tvm_ffi passes one.

declare i32 @TVMFFITensorFromDLPack(ptr, i32, i32, ptr)
declare i32 @TVMFFITensorCreateUnsafeView(ptr, ptr, ptr)
declare i32 @TVMFFIFunctionCreate(ptr, ptr, ptr, ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare { i64, i1 } @llvm.umul.with.overflow.i64(i64, i64)

@value_error = private constant [11 x i8] c"ValueError\00"
@bad_shape = private constant [30 x i8] c"no tensor can have this shape\00"
@type_error = private constant [10 x i8] c"TypeError\00"
@no_tensor = private constant [27 x i8] c"expected a tensor on a CPU\00"

; The bytes of a tensor with `rank` extents, or -1 if one is negative, too large or no integer.
define internal i64 @byte_size(i64 %element, ptr %extents, i64 %rank) {
start:
  %shifted = lshr i64 %element, 11
  %width = and i64 %shifted, 31
  %is_deep = icmp ugt i64 %rank, 64
  br i1 %is_deep, label %invalid, label %test
test:
  %axis = phi i64 [0, %start], [%next_axis, %multiply]
  %size = phi i64 [%width, %start], [%grown, %multiply]
  %is_done = icmp eq i64 %axis, %rank
  br i1 %is_done, label %done, label %multiply
multiply:
  %kind_at = getelementptr %Any, ptr %extents, i64 %axis, i32 0
  %kind = load i32, ptr %kind_at
  %extent = call i64 @integer_argument(ptr %extents, i64 %axis)
  %product = call { i64, i1 } @llvm.umul.with.overflow.i64(i64 %size, i64 %extent)
  %low = extractvalue { i64, i1 } %product, 0
  %overflows = extractvalue { i64, i1 } %product, 1
  ; It stops at the limit and does not fail there, since a later extent may be 0.
  %is_large = icmp uge i64 %low, u0x400000000000
  %is_beyond = or i1 %overflows, %is_large
  %grown = select i1 %is_beyond, i64 u0x400000000000, i64 %low
  %next_axis = add i64 %axis, 1
  %is_integer = icmp eq i32 %kind, 1
  %is_modest = icmp ult i64 %extent, u0x400000000000
  %is_valid = and i1 %is_integer, %is_modest
  br i1 %is_valid, label %test, label %invalid
done:
  %fits = icmp ult i64 %size, u0x400000000000
  br i1 %fits, label %valid, label %invalid
valid:
  ret i64 %size
invalid:
  ret i64 -1
}

; Give `tensor` a type, with its shape and then its row-major strides in `room`.
define internal void @set_type(ptr %tensor, i64 %element, ptr %extents, i64 %rank, ptr %room) {
start:
  %rank_at = getelementptr %Tensor, ptr %tensor, i64 0, i32 3
  %short_rank = trunc i64 %rank to i32
  store i32 %short_rank, ptr %rank_at
  %element_at = getelementptr %Tensor, ptr %tensor, i64 0, i32 4
  %short_element = trunc i64 %element to i32
  store i32 %short_element, ptr %element_at
  %shape_at = getelementptr %Tensor, ptr %tensor, i64 0, i32 5
  store ptr %room, ptr %shape_at
  %strides = getelementptr i64, ptr %room, i64 %rank
  %strides_at = getelementptr %Tensor, ptr %tensor, i64 0, i32 6
  store ptr %strides, ptr %strides_at
  br label %test
test:
  %left = phi i64 [%rank, %start], [%axis, %fill]
  %stride = phi i64 [1, %start], [%outer_stride, %fill]
  %is_done = icmp eq i64 %left, 0
  br i1 %is_done, label %done, label %fill
fill:
  %axis = sub i64 %left, 1
  %extent = call i64 @integer_argument(ptr %extents, i64 %axis)
  %extent_at = getelementptr i64, ptr %room, i64 %axis
  store i64 %extent, ptr %extent_at
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  store i64 %stride, ptr %stride_at
  %outer_stride = mul i64 %stride, %extent
  br label %test
done:
  ret void
}

; empty(element, *shape): an uninitialised tensor. Its header follows its data in one block.
define i32 @__tvm_ffi_empty(ptr %handle, ptr %args, i32 %count, ptr %result) {
start:
  %element = call i64 @integer_argument(ptr %args, i64 0)
  %extents = getelementptr %Any, ptr %args, i64 1
  %given = zext i32 %count to i64
  %rank = sub i64 %given, 1
  %size = call i64 @byte_size(i64 %element, ptr %extents, i64 %rank)
  %is_invalid = icmp slt i64 %size, 0
  br i1 %is_invalid, label %invalid, label %allocate
allocate:
  %beyond = add i64 %size, 7
  %data_bytes = and i64 %beyond, -8
  %shape_bytes = mul i64 %rank, 16
  %header_bytes = add i64 %shape_bytes, 64
  %total = add i64 %data_bytes, %header_bytes
  %block = call ptr @acquire(i64 %total)
  %is_null = icmp eq ptr %block, null
  br i1 %is_null, label %failed, label %describe
describe:
  %managed = getelementptr i8, ptr %block, i64 %data_bytes
  store %Managed { %Tensor { ptr null, i32 1, i32 0, i32 0, i32 0, ptr null, ptr null, i64 0 },
                   ptr null, ptr @delete_tensor }, ptr %managed
  store ptr %block, ptr %managed
  %room = getelementptr %Managed, ptr %managed, i64 1
  call void @set_type(ptr %managed, i64 %element, ptr %extents, i64 %rank, ptr %room)
  %object_at = getelementptr %Any, ptr %result, i64 0, i32 2
  %status = call i32 @TVMFFITensorFromDLPack(ptr %managed, i32 0, i32 0, ptr %object_at)
  %outcome = call i32 @return_object(ptr %result, i32 70, i32 %status)
  ret i32 %outcome
invalid:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @value_error, ptr @bad_shape)
  br label %failed
failed:
  ret i32 -1
}

%Arguments = type { i32, [0 x %Any] }

; allocator(element, *shape): a function that calls `empty` with these. Passing them costs as much
; as a small kernel does.
define i32 @__tvm_ffi_allocator(ptr %handle, ptr %args, i32 %count, ptr %result) {
start:
  %given = zext i32 %count to i64
  %bytes = mul i64 %given, 16
  %total = add i64 %bytes, 8
  %saved = call ptr @acquire(i64 %total)
  %is_null = icmp eq ptr %saved, null
  br i1 %is_null, label %failed, label %save
save:
  store i32 %count, ptr %saved
  %copies = getelementptr %Arguments, ptr %saved, i64 0, i32 1
  call void @llvm.memcpy.p0.p0.i64(ptr %copies, ptr %args, i64 %bytes, i1 false)
  %object_at = getelementptr %Any, ptr %result, i64 0, i32 2
  %status = call i32 @TVMFFIFunctionCreate(ptr %saved, ptr @empty_again, ptr @release, ptr %object_at)
  %outcome = call i32 @return_object(ptr %result, i32 68, i32 %status)
  ret i32 %outcome
failed:
  ret i32 -1
}

define internal i32 @empty_again(ptr %saved, ptr %no_args, i32 %no_count, ptr %result) {
  %count = load i32, ptr %saved
  %args = getelementptr %Arguments, ptr %saved, i64 0, i32 1
  %status = tail call i32 @__tvm_ffi_empty(ptr null, ptr %args, i32 %count, ptr %result)
  ret i32 %status
}

define internal void @delete_tensor(ptr %managed) {
  %block = load ptr, ptr %managed
  call void @release(ptr %block)
  ret void
}

; Give `result` its type index, 68 for a function or 70 for a tensor, unless `status` is an error.
define internal i32 @return_object(ptr %result, i32 %kind, i32 %status) {
  %is_made = icmp eq i32 %status, 0
  %type_index = select i1 %is_made, i32 %kind, i32 0
  store i32 %type_index, ptr %result
  ret i32 %status
}

; The DLTensor of the first argument, or null if that is no tensor.
define internal ptr @tensor_argument(ptr %args) {
  %kind = load i32, ptr %args
  %is_tensor = icmp eq i32 %kind, 70
  %object_at = getelementptr %Any, ptr %args, i64 0, i32 2
  %object = load ptr, ptr %object_at
  %inner = getelementptr %TensorObject, ptr %object, i64 0, i32 1
  %tensor = select i1 %is_tensor, ptr %inner, ptr null
  ret ptr %tensor
}

; The bytes of a tensor's elements.
define internal i64 @size_of(ptr %tensor) {
start:
  %whole = load %Tensor, ptr %tensor
  %rank = extractvalue %Tensor %whole, 3
  %element = extractvalue %Tensor %whole, 4
  %shape = extractvalue %Tensor %whole, 5
  %shifted = lshr i32 %element, 11
  %short_width = and i32 %shifted, 31
  %width = zext i32 %short_width to i64
  br label %test
test:
  %axis = phi i32 [0, %start], [%next_axis, %multiply]
  %size = phi i64 [%width, %start], [%grown, %multiply]
  %is_done = icmp eq i32 %axis, %rank
  br i1 %is_done, label %done, label %multiply
multiply:
  %extent_at = getelementptr i64, ptr %shape, i32 %axis
  %extent = load i64, ptr %extent_at
  %grown = mul i64 %size, %extent
  %next_axis = add i32 %axis, 1
  br label %test
done:
  ret i64 %size
}

; view(tensor, element, *shape): the same memory, on any device, as another type of the same size.
; An `element` of 0 keeps the tensor's own.
define i32 @__tvm_ffi_view(ptr %handle, ptr %args, i32 %count, ptr %result) {
start:
  %prototype = alloca %Tensor
  %room = alloca [128 x i64]
  %source = call ptr @tensor_argument(ptr %args)
  %is_other = icmp eq ptr %source, null
  br i1 %is_other, label %no_tensor, label %measure
measure:
  %whole = load %Tensor, ptr %source
  %short_own = extractvalue %Tensor %whole, 4
  %own = zext i32 %short_own to i64
  %wanted = call i64 @integer_argument(ptr %args, i64 1)
  %is_kept = icmp eq i64 %wanted, 0
  %element = select i1 %is_kept, i64 %own, i64 %wanted
  %extents = getelementptr %Any, ptr %args, i64 2
  %given = zext i32 %count to i64
  %rank = sub i64 %given, 2
  %size = call i64 @byte_size(i64 %element, ptr %extents, i64 %rank)
  %source_size = call i64 @size_of(ptr %source)
  %fits = icmp eq i64 %size, %source_size
  br i1 %fits, label %describe, label %invalid
describe:
  store %Tensor %whole, ptr %prototype
  call void @set_type(ptr %prototype, i64 %element, ptr %extents, i64 %rank, ptr %room)
  %owner = getelementptr i64, ptr %source, i64 -3
  %object_at = getelementptr %Any, ptr %result, i64 0, i32 2
  %status = call i32 @TVMFFITensorCreateUnsafeView(ptr %owner, ptr %prototype, ptr %object_at)
  %outcome = call i32 @return_object(ptr %result, i32 70, i32 %status)
  ret i32 %outcome
invalid:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @value_error, ptr @bad_shape)
  ret i32 -1
no_tensor:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @type_error, ptr @no_tensor)
  ret i32 -1
}

; truth(tensor): the value of a boolean scalar.
define i32 @__tvm_ffi_truth(ptr %handle, ptr %args, i32 %count, ptr %result) {
start:
  %tensor = call ptr @tensor_argument(ptr %args)
  %is_other = icmp eq ptr %tensor, null
  br i1 %is_other, label %no_tensor, label %locate
locate:
  %whole = load %Tensor, ptr %tensor
  %device = extractvalue %Tensor %whole, 1
  switch i32 %device, label %no_tensor [i32 1, label %read   i32 3, label %read]  ; Or pinned.
read:
  %data = extractvalue %Tensor %whole, 0
  %offset = extractvalue %Tensor %whole, 7
  %at = getelementptr i8, ptr %data, i64 %offset
  %byte = load i8, ptr %at
  %is_true = icmp ne i8 %byte, 0
  %value = zext i1 %is_true to i64
  call void @set_result(ptr %result, i32 2, i64 %value)
  ret i32 0
no_tensor:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @type_error, ptr @no_tensor)
  ret i32 -1
}
