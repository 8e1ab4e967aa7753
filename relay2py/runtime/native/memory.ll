; Blocks of memory, for tensors and for kernels' workspace.
;
; A fresh large block costs a page fault for every page, so those from 32 KB to 256 MB are kept
; when they are released: up to 16 for each power of two, and 1 GB in all. A slot changes hands in
; one atomic step. There is no lock, so a fork at any moment leaves the pool usable.

; This stands just before a block: what malloc gave, and the block's shelf or 0.
%Prefix = type { ptr, i64 }

@shelves = internal global [29 x [16 x ptr]] zeroinitializer, align 64  ; By the size's logarithm.
@kept_bytes = internal global i64 0

@memory_error = private constant [12 x i8] c"MemoryError\00"
@no_memory = private constant [27 x i8] c"there is not enough memory\00"

declare i64 @llvm.ctlz.i64(i64, i1)

; A block aligned to 64 bytes. If there is no room: null, with an error raised.
define internal ptr @acquire(i64 %size) {
start:
  ; A block on a shelf has 1 KB to spare, so that a tensor's header does not double its size.
  %past_smallest = sub i64 %size, 32768
  %is_pooled = icmp ule i64 %past_smallest, 268402688
  br i1 %is_pooled, label %pooled, label %unpooled
unpooled:
  %own = call ptr @allocate(i64 %size, i64 0)
  ret ptr %own
pooled:
  %highest = sub i64 %size, 1025
  %zeros = call i64 @llvm.ctlz.i64(i64 %highest, i1 true)
  %shelf = sub i64 64, %zeros
  %kept = call ptr @take(i64 %shelf)
  %is_missing = icmp eq ptr %kept, null
  br i1 %is_missing, label %fresh, label %reused
reused:
  ret ptr %kept
fresh:
  %power = shl i64 1, %shelf
  %capacity = add i64 %power, 1024
  %block = call ptr @allocate(i64 %capacity, i64 %shelf)
  ret ptr %block
}

define internal ptr @allocate(i64 %size, i64 %shelf) {
start:
  %is_absurd = icmp uge i64 %size, u0x400000000000
  br i1 %is_absurd, label %failed, label %ask
ask:
  %padded = add i64 %size, 64
  %raw = call ptr @malloc(i64 %padded)
  %is_null = icmp eq ptr %raw, null
  br i1 %is_null, label %failed, label %align
align:
  ; malloc aligns to 16 bytes, so the next multiple of 64 leaves room for the prefix.
  %address = ptrtoint ptr %raw to i64
  %excess = and i64 %address, 63
  %gap = sub i64 64, %excess
  %block = getelementptr i8, ptr %raw, i64 %gap
  %raw_at = getelementptr %Prefix, ptr %block, i64 -1, i32 0
  store ptr %raw, ptr %raw_at
  %shelf_at = getelementptr %Prefix, ptr %block, i64 -1, i32 1
  store i64 %shelf, ptr %shelf_at
  ret ptr %block
failed:
  call void @TVMFFIErrorSetRaisedFromCStr(ptr @memory_error, ptr @no_memory)
  ret ptr null
}

define internal void @deallocate(ptr %block) {
  %raw_at = getelementptr %Prefix, ptr %block, i64 -1, i32 0
  %raw = load ptr, ptr %raw_at
  call void @free(ptr %raw)
  ret void
}

; The block that was put on a shelf last, which is the likeliest to be in cache; or null.
define internal ptr @take(i64 %shelf) {
start:
  br label %look
look:
  %i = phi i64 [15, %start], [%lower, %next]
  %slot = getelementptr [16 x ptr], ptr @shelves, i64 %shelf, i64 %i
  %seen = load atomic ptr, ptr %slot monotonic, align 8
  %is_empty = icmp eq ptr %seen, null
  br i1 %is_empty, label %next, label %claim
claim:
  %block = atomicrmw xchg ptr %slot, ptr null acquire
  %is_gone = icmp eq ptr %block, null
  br i1 %is_gone, label %next, label %taken
taken:
  %bytes = shl i64 1, %shelf
  atomicrmw sub ptr @kept_bytes, i64 %bytes monotonic
  ret ptr %block
next:
  %lower = sub i64 %i, 1
  %is_over = icmp eq i64 %i, 0
  br i1 %is_over, label %none, label %look
none:
  ret ptr null
}

define internal void @release(ptr %block) {
start:
  %shelf_at = getelementptr %Prefix, ptr %block, i64 -1, i32 1
  %shelf = load i64, ptr %shelf_at
  %is_pooled = icmp ne i64 %shelf, 0
  br i1 %is_pooled, label %weigh, label %drop
weigh:
  %bytes = shl i64 1, %shelf
  %before = atomicrmw add ptr @kept_bytes, i64 %bytes monotonic
  %after = add i64 %before, %bytes
  %is_too_much = icmp sgt i64 %after, 1073741824
  br i1 %is_too_much, label %make_room, label %offer
make_room:
  call void @clear_shelves()
  br label %offer
offer:
  %i = phi i64 [0, %weigh], [0, %make_room], [%higher, %next]
  %slot = getelementptr [16 x ptr], ptr @shelves, i64 %shelf, i64 %i
  %outcome = cmpxchg ptr %slot, ptr null, ptr %block release monotonic
  %is_placed = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_placed, label %done, label %next
next:
  %higher = add i64 %i, 1
  %is_full = icmp eq i64 %higher, 16
  br i1 %is_full, label %refused, label %offer
refused:
  atomicrmw sub ptr @kept_bytes, i64 %bytes monotonic
  br label %drop
drop:
  call void @deallocate(ptr %block)
  br label %done
done:
  ret void
}

define internal void @clear_shelves() {
start:
  br label %empty
empty:
  %shelf = phi i64 [15, %start], [%shelf, %drop], [%larger, %next]
  %block = call ptr @take(i64 %shelf)
  %is_empty = icmp eq ptr %block, null
  br i1 %is_empty, label %next, label %drop
drop:
  call void @deallocate(ptr %block)
  br label %empty
next:
  %larger = add i64 %shelf, 1
  %is_over = icmp eq i64 %larger, 29
  br i1 %is_over, label %done, label %empty
done:
  ret void
}

; These two have the signatures of TVMBackendAllocWorkspace and TVMBackendFreeWorkspace.

define internal ptr @alloc_workspace(i32 %device, i32 %id, i64 %size, i32 %code, i32 %bits) {
  %block = call ptr @acquire(i64 %size)
  ret ptr %block
}

define internal i32 @free_workspace(i32 %device, i32 %id, ptr %block) {
  call void @release(ptr %block)
  ret i32 0
}
