//! What a piece of work costs, counted rather than timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Recursion over 10,000 objects would need far more.
const STACK: usize = 128 << 10;

/// For each unit of work, including the server's own copy.
const MAX_BYTES: usize = 4 << 10;

thread_local! {
    // For each thread, so that tests can run side by side.
    static HEAP: Cell<Heap> = const { Cell::new(Heap { allocations: 0, allocated: 0, live: 0, peak: 0 }) };
}

#[derive(Clone, Copy)]
struct Heap {
    allocations: usize,
    /// In bytes, including those that were freed since.
    allocated: usize,
    live: usize,
    peak: usize,
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[expect(unsafe_code, reason = "allocations can be counted only by an allocator, and that trait is unsafe")]
// SAFETY: each call is passed on to `System` unchanged, and the counting neither allocates nor panics.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Heap { allocations, allocated, live, peak } = HEAP.get();
        let [allocated, live] = [allocated, live].map(|bytes| bytes.saturating_add(layout.size()));
        HEAP.set(Heap { allocations: allocations.saturating_add(1), allocated, live, peak: peak.max(live) });
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let heap = HEAP.get();
        HEAP.set(Heap { live: heap.live.saturating_sub(layout.size()), ..heap });
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Only printed, and zero where the system does not tell.
fn cpu_milliseconds() -> u64 {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    text.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok()).unwrap_or(0) / 1_000_000
}

/// Runs `scenario`, which returns its number of requests, at `size` and at a quarter of it. Requests, allocations, their
/// bytes and the peak of the heap may grow by half as much again as the size; anything quadratic grows four times as much.
pub(crate) fn assert_linear(name: &str, size: usize, scenario: impl Fn(usize) -> usize + Sync) {
    let measure = |size: usize| {
        let run = || (scenario(size), HEAP.get(), cpu_milliseconds());
        let (requests, Heap { allocations, allocated, peak, .. }, cpu) = std::thread::scope(|scope| {
            std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, run).unwrap().join().unwrap()
        });
        println!("{name}, {size}: {requests} requests, {allocations} allocations, {} KiB, {cpu} ms", peak >> 10);
        assert!(peak <= (1 << 20) + size * MAX_BYTES, "{name}: {peak} bytes at {size}");
        [("requests", requests), ("allocations", allocations), ("allocated bytes", allocated), ("bytes", peak)]
    };
    for ((what, small), (_, large)) in measure(size / 4).into_iter().zip(measure(size)) {
        assert!(large <= 6 * small, "{name}: four times the size takes {large} {what} in place of {small}");
    }
}
