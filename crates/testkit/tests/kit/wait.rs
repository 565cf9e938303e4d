#[tokio::test(start_paused = true)]
#[should_panic(expected = "timed out waiting for five; last saw 4, not 5")]
async fn a_wait_that_fails_shows_the_last_value() {
    testkit::eventually_eq("five", 5, || async { 4 }).await;
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "last saw nothing")]
async fn a_probe_that_hangs_still_times_out() {
    testkit::eventually("anything", std::future::pending::<()>, |()| true).await;
}
