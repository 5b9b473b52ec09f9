//! A small buffer's block may go straight to the next one, while its work is still queued.

use std::thread;

use cuda_driver::{Cuda, Result, Stream};

use super::order::busy;
use crate::conformance::{cases, stream};

cases![
    a_new_buffer_cannot_overwrite_a_dropped_one_that_is_still_to_be_read,
    threads_that_churn_small_buffers_keep_their_own_data,
];

fn a_new_buffer_cannot_overwrite_a_dropped_one_that_is_still_to_be_read(cuda: &Cuda) -> Result<()> {
    let quick = stream(cuda)?;
    let (old, mut copy) = (quick.upload(&[1u32; 3])?, quick.upload(&[0u32; 3])?);
    let slow = busy(cuda)?;
    slow.stream.copy(&mut copy, &old)?;
    drop(old);
    let mut new = [quick.allocate(3)?, slow.stream.allocate(3)?];
    for buffer in &mut new {
        quick.fill(buffer, 2u32)?;
    }
    assert_eq!(quick.download(&copy)?, [1; 3]);
    assert_eq!(quick.download(&new[1])?, [2; 3]);
    Ok(())
}

/// It uses more sizes than a stream keeps blocks, and half of its buffers end on the shared stream.
fn churn(shared: &Stream, first: u32) -> Result<()> {
    let own = shared.context().stream()?;
    let mut results = own.zeros::<u32>(200)?;
    for round in 0..results.len() {
        let length = 1 + if round % 3 == 0 { round } else { round % 4 };
        let mut block = own.allocate(length)?;
        own.fill(&mut block, first + round as u32)?;
        let reader = if round % 2 == 0 { &own } else { shared };
        reader.copy(results.slice_mut(round..=round)?, block.slice(..1)?)?;
    }
    assert_eq!(own.download(&results)?, Vec::from_iter(first..first + 200));
    Ok(())
}

fn threads_that_churn_small_buffers_keep_their_own_data(cuda: &Cuda) -> Result<()> {
    let shared = &busy(cuda)?.stream;
    thread::scope(|scope| {
        let threads = [1000, 2000, 3000].map(|first| scope.spawn(move || churn(shared, first)));
        threads.into_iter().try_for_each(|it| it.join().unwrap())
    })
}
