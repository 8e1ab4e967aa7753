; One pool of workers for the whole process.
;
; A parallel loop is cut into one slice for each thread. The caller runs slice 0, and posts slice i
; in worker i's mailbox. It then takes back and runs whatever no worker has begun. So it never waits
; for a worker that is asleep, busy with another caller's loop, or missing after a fork, and while
; workers are free each slice runs on the same thread every time.

; The threads, the idle turns before a worker sleeps, whether workers were started, how many sleep,
; a mutex and a condition with room for any system's, and the mailboxes.
%Pool = type { i32, i32, i32, i32, [16 x i64], [16 x i64], [0 x %Mailbox] }
; Null, a posted job, or that job's address plus one while it runs. Then the worker's pool and
; slice, and padding that keeps mailboxes out of each other's cache lines.
%Mailbox = type { ptr, ptr, i32, [13 x i64] }
; The loop's body, its data, the first error, and TVMParallelGroupEnv with the number of slices.
%Job = type { ptr, ptr, ptr, { ptr, i32 } }

@pool = internal global ptr null

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)
declare i32 @sched_yield()

; open_pool(threads, spins): does nothing if there is a pool. The first parallel loop starts it.
define i32 @__tvm_ffi_open_pool(ptr %handle, ptr %args, i32 %count, ptr %result) {
start:
  %threads = call i64 @integer_argument(ptr %args, i64 0)
  %spins = call i64 @integer_argument(ptr %args, i64 1)
  %end = getelementptr %Pool, ptr null, i64 0, i32 6, i64 %threads
  %size = ptrtoint ptr %end to i64
  %pool = call ptr @calloc(i64 1, i64 %size)
  %is_null = icmp eq ptr %pool, null
  br i1 %is_null, label %done, label %fill
fill:
  %short_threads = trunc i64 %threads to i32
  store i32 %short_threads, ptr %pool
  %spins_at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %short_spins = trunc i64 %spins to i32
  store i32 %short_spins, ptr %spins_at
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 4
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 5
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  %outcome = cmpxchg ptr @pool, ptr null, ptr %pool release monotonic
  %is_first = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_first, label %done, label %spare
spare:
  call void @free(ptr %pool)
  br label %done
done:
  ret i32 0
}

; forget_pool(): for a forked child, which has the pool and none of its workers.
define i32 @__tvm_ffi_forget_pool(ptr %handle, ptr %args, i32 %count, ptr %result) {
  store atomic ptr null, ptr @pool release, align 8
  ret i32 0
}

define internal ptr @mailbox(ptr %pool, i32 %slice) {
  %mailbox = getelementptr %Pool, ptr %pool, i64 0, i32 6, i32 %slice
  ret ptr %mailbox
}

define internal void @start_workers(ptr %pool, i32 %threads) {
start:
  %thread = alloca i64
  %started_at = getelementptr %Pool, ptr %pool, i64 0, i32 2
  %seen = load atomic i32, ptr %started_at monotonic, align 4
  %is_running = icmp ne i32 %seen, 0
  br i1 %is_running, label %done, label %claim
claim:
  %before = atomicrmw xchg ptr %started_at, i32 1 monotonic
  %is_first = icmp eq i32 %before, 0
  br i1 %is_first, label %create, label %done
create:
  %slice = phi i32 [1, %claim], [%next, %create]
  %mailbox = call ptr @mailbox(ptr %pool, i32 %slice)
  %pool_at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  store ptr %pool, ptr %pool_at
  %slice_at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  store i32 %slice, ptr %slice_at
  call i32 @pthread_create(ptr %thread, ptr null, ptr @work, ptr %mailbox)
  %next = add i32 %slice, 1
  %is_last = icmp eq i32 %next, %threads
  br i1 %is_last, label %done, label %create
done:
  ret void
}

define internal ptr @work(ptr %mailbox) {
start:
  %pool_at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %pool = load ptr, ptr %pool_at
  %slice_at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 2
  %slice = load i32, ptr %slice_at
  %spins_at = getelementptr %Pool, ptr %pool, i64 0, i32 1
  %spins = load i32, ptr %spins_at
  br label %look
look:
  %turns = phi i32 [0, %start], [0, %claim], [0, %run], [0, %sleep], [%more_turns, %spin]
  %job = load atomic ptr, ptr %mailbox monotonic, align 8
  %is_empty = icmp eq ptr %job, null
  br i1 %is_empty, label %idle, label %claim
claim:
  %running = getelementptr i8, ptr %job, i64 1
  %outcome = cmpxchg ptr %mailbox, ptr %job, ptr %running acquire monotonic
  %is_mine = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_mine, label %run, label %look
run:
  call void @run_slice(ptr %job, i32 %slice)
  store atomic ptr null, ptr %mailbox release, align 8
  br label %look
idle:
  %is_tired = icmp uge i32 %turns, %spins
  br i1 %is_tired, label %sleep, label %spin
spin:
  call i32 @sched_yield()
  %more_turns = add i32 %turns, 1
  br label %look
sleep:
  call void @sleep_unless_posted(ptr %pool, ptr %mailbox)
  br label %look
}

; The worker counts itself and then looks, and a caller posts and then counts: one sees the other.
define internal void @sleep_unless_posted(ptr %pool, ptr %mailbox) {
start:
  %sleepers = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 5
  call i32 @pthread_mutex_lock(ptr %mutex)
  atomicrmw add ptr %sleepers, i32 1 seq_cst
  %job = load atomic ptr, ptr %mailbox seq_cst, align 8
  %is_empty = icmp eq ptr %job, null
  br i1 %is_empty, label %wait, label %awake
wait:
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %awake
awake:
  atomicrmw sub ptr %sleepers, i32 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @wake_sleepers(ptr %pool) {
start:
  %sleepers_at = getelementptr %Pool, ptr %pool, i64 0, i32 3
  %sleepers = load atomic i32, ptr %sleepers_at seq_cst, align 4
  %are_awake = icmp eq i32 %sleepers, 0
  br i1 %are_awake, label %done, label %wake
wake:
  %mutex = getelementptr %Pool, ptr %pool, i64 0, i32 4
  %condition = getelementptr %Pool, ptr %pool, i64 0, i32 5
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_broadcast(ptr %condition)
  br label %done
done:
  ret void
}

; An error is raised in the thread that meets it, so the job keeps the first one for its caller.
define internal void @run_slice(ptr %job, i32 %slice) {
start:
  %raised = alloca ptr
  %body = load ptr, ptr %job
  %data_at = getelementptr %Job, ptr %job, i64 0, i32 1
  %data = load ptr, ptr %data_at
  %group = getelementptr %Job, ptr %job, i64 0, i32 3
  %status = call i32 %body(i32 %slice, ptr %group, ptr %data)
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %done, label %failed
failed:
  call void @TVMFFIErrorMoveFromRaised(ptr %raised)
  %error = load ptr, ptr %raised
  %first_at = getelementptr %Job, ptr %job, i64 0, i32 2
  %outcome = cmpxchg ptr %first_at, ptr null, ptr %error release monotonic
  %is_first = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_first, label %done, label %later
later:
  call i32 @TVMFFIObjectDecRef(ptr %error)
  br label %done
done:
  ret void
}

; Offer the slices from `first` on to those of their workers that are free. `posted` notes which.
define internal void @post(ptr %pool, ptr %job, ptr %posted, i32 %first, i32 %slices) {
start:
  br label %test
test:
  %slice = phi i32 [%first, %start], [%later, %next]
  %is_over = icmp eq i32 %slice, %slices
  br i1 %is_over, label %done, label %look
look:
  %posted_at = getelementptr i8, ptr %posted, i32 %slice
  %was_posted = load i1, ptr %posted_at
  br i1 %was_posted, label %next, label %offer
offer:
  %mailbox = call ptr @mailbox(ptr %pool, i32 %slice)
  %outcome = cmpxchg ptr %mailbox, ptr null, ptr %job seq_cst monotonic
  %is_posted = extractvalue { ptr, i1 } %outcome, 1
  store i1 %is_posted, ptr %posted_at
  br label %next
next:
  %later = add i32 %slice, 1
  br label %test
done:
  ret void
}

define internal void @share(ptr %pool, ptr %job, i32 %slices) {
start:
  %posted = alloca i8, i32 %slices
  call void @llvm.memset.p0.i32(ptr %posted, i8 0, i32 %slices, i1 false)
  %running = getelementptr i8, ptr %job, i64 1
  call void @start_workers(ptr %pool, i32 %slices)
  call void @post(ptr %pool, ptr %job, ptr %posted, i32 1, i32 %slices)
  call void @wake_sleepers(ptr %pool)
  call void @run_slice(ptr %job, i32 0)
  br label %look
look:
  %slice = phi i32 [1, %start], [%later, %next]
  %later = add i32 %slice, 1
  %posted_at = getelementptr i8, ptr %posted, i32 %slice
  %was_posted = load i1, ptr %posted_at
  br i1 %was_posted, label %take_back, label %run
take_back:
  %mailbox = call ptr @mailbox(ptr %pool, i32 %slice)
  %outcome = cmpxchg ptr %mailbox, ptr %job, ptr null acquire acquire
  %is_back = extractvalue { ptr, i1 } %outcome, 1
  br i1 %is_back, label %run, label %next
run:
  ; Workers that another caller held may be free by now.
  call void @post(ptr %pool, ptr %job, ptr %posted, i32 %later, i32 %slices)
  call void @run_slice(ptr %job, i32 %slice)
  br label %next
next:
  %is_last = icmp eq i32 %later, %slices
  br i1 %is_last, label %await, label %look
await:
  %awaited = phi i32 [1, %next], [%awaited, %yield], [%following, %finished]
  %watched = call ptr @mailbox(ptr %pool, i32 %awaited)
  %content = load atomic ptr, ptr %watched acquire, align 8
  %is_running = icmp eq ptr %content, %running
  br i1 %is_running, label %yield, label %finished
yield:
  call i32 @sched_yield()
  br label %await
finished:
  %following = add i32 %awaited, 1
  %is_done = icmp eq i32 %following, %slices
  br i1 %is_done, label %done, label %await
done:
  ret void
}

declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)

; This has the signature of TVMBackendParallelLaunch. Kernels leave the number of slices to it.
define internal i32 @parallel_launch(ptr %body, ptr %data, i32 %wanted_slices) {
start:
  %job = alloca %Job
  %with_body = insertvalue %Job { ptr null, ptr null, ptr null, { ptr, i32 } { ptr null, i32 1 } },
                           ptr %body, 0
  %with_data = insertvalue %Job %with_body, ptr %data, 1
  store %Job %with_data, ptr %job
  %pool = load atomic ptr, ptr @pool acquire, align 8
  %is_closed = icmp eq ptr %pool, null
  br i1 %is_closed, label %alone, label %count
count:
  %threads = load i32, ptr %pool
  %is_single = icmp eq i32 %threads, 1
  br i1 %is_single, label %alone, label %together
alone:
  call void @run_slice(ptr %job, i32 0)
  br label %check
together:
  %slices_at = getelementptr %Job, ptr %job, i64 0, i32 3, i32 1
  store i32 %threads, ptr %slices_at
  call void @share(ptr %pool, ptr %job, i32 %threads)
  br label %check
check:
  %error_at = getelementptr %Job, ptr %job, i64 0, i32 2
  %error = load atomic ptr, ptr %error_at acquire, align 8
  %is_fine = icmp eq ptr %error, null
  br i1 %is_fine, label %done, label %failed
done:
  ret i32 0
failed:
  call void @TVMFFIErrorSetRaised(ptr %error)
  call i32 @TVMFFIObjectDecRef(ptr %error)
  ret i32 -1
}
