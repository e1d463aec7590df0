use std::future::poll_fn;
use std::task::Poll;

/// Lets the tasks that are ready run first; with none, it returns at once. Under load, a thread's
/// writes then leave in bursts, which wake their readers less often and keep the kernel's code in the
/// cache. That saves a tenth of the CPU. Tokio's `yield_now` would cost a system call when idle.
pub async fn after_ready_tasks() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
