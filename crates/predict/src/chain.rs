//! Markov chains whose last state is negative: it stands for "none of the others". Two of them join into one in
//! which every way from a state of one to a state of the other leads through the state that is negative in both.

/// For each state, the chances of the next.
pub(crate) type Chain = Vec<Vec<f64>>;

/// What rounding may do to a chance.
const SLACK: f64 = 1e-9;

#[derive(Debug, PartialEq)]
pub(crate) enum Misfit {
    /// The shares of the time that the two chains spend in their positive states, which leave none for neither.
    NoRoom([f64; 2]),
    /// The chance that the joined chain would need of leaving its negative state.
    TooRestless(f64),
}

/// The share of the time that it spends in each state, by the elimination of Grassmann, Taksar and Heyman, which
/// never subtracts. Fails with a state from which it never gets to the last.
pub(crate) fn stationary(chain: &Chain) -> Result<Vec<f64>, usize> {
    let (mut chain, last) = (chain.clone(), chain.len() - 1);
    for gone in 0..last {
        let (done, left) = chain.split_at_mut(gone + 1);
        let leaving: f64 = done[gone][gone + 1..].iter().sum();
        if leaving < f64::MIN_POSITIVE {
            return Err(gone);
        }
        for row in left {
            row[gone] /= leaving;
            let visits = row[gone];
            row.iter_mut().zip(&done[gone]).skip(gone + 1).for_each(|(chance, onward)| *chance += visits * onward);
        }
    }
    let mut shares = vec![1.0; chain.len()];
    for state in (0..last).rev() {
        shares[state] = (state + 1..=last).map(|from| shares[from] * chain[from][state]).sum();
    }
    let sum: f64 = shares.iter().sum();
    Ok(shares.iter().map(|share| share / sum).collect())
}

/// The joined chain, which has the first's positive states, the second's, and its negative one; and its own shares.
pub(crate) fn join(chains: [&Chain; 2], shares: [&[f64]; 2]) -> Result<(Chain, Vec<f64>), Misfit> {
    let positives = chains.map(|chain| chain.len() - 1);
    let busy = [0, 1].map(|side| shares[side][..positives[side]].iter().sum::<f64>());
    let (neither, last) = (1.0 - busy[0] - busy[1], positives[0] + positives[1]);
    if neither.is_nan() || neither <= SLACK {
        return Err(Misfit::NoRoom(busy));
    }
    let mut joined = vec![vec![0.0; last + 1]; last + 1];
    for (side, first) in [(0, 0), (1, positives[0])] {
        let (chain, negative) = (chains[side], positives[side]);
        for state in 0..negative {
            joined[first + state][first..first + negative].copy_from_slice(&chain[state][..negative]);
            joined[first + state][last] = chain[state][negative];
            // As many steps enter the state as before, but all of them now come from the narrower negative state.
            joined[last][first + state] = chain[negative][state] * shares[side][negative] / neither;
        }
    }
    let leaving: f64 = joined[last].iter().sum();
    if leaving > 1.0 + SLACK {
        return Err(Misfit::TooRestless(leaving));
    }
    joined[last][last] = (1.0 - leaving).max(0.0);
    Ok((joined, [&shares[0][..positives[0]], &shares[1][..positives[1]], &[neither]].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(first: &Chain, second: &Chain) -> Result<(Chain, Vec<f64>), Misfit> {
        join([first, second], [&stationary(first).unwrap(), &stationary(second).unwrap()])
    }

    /// The chain as one sees it who cannot tell any but these states apart.
    fn projected(chain: &Chain, seen: std::ops::Range<usize>) -> Chain {
        let (shares, place) = (stationary(chain).unwrap(), |state| seen.clone().position(|own| own == state));
        let mut flows = vec![vec![0.0; seen.len() + 1]; seen.len() + 1];
        for (from, row) in chain.iter().enumerate() {
            for (to, chance) in row.iter().enumerate() {
                flows[place(from).unwrap_or(seen.len())][place(to).unwrap_or(seen.len())] += shares[from] * chance;
            }
        }
        flows.iter().map(|row| row.iter().map(|flow| flow / row.iter().sum::<f64>()).collect()).collect()
    }

    #[test]
    fn joining_two_projections_gives_the_chain_back() {
        let chain = vec![
            vec![0.5, 0.3, 0.0, 0.0, 0.2],
            vec![0.1, 0.6, 0.0, 0.0, 0.3],
            vec![0.0, 0.0, 0.9, 0.1, 0.0],
            vec![0.0, 0.0, 0.2, 0.3, 0.5],
            vec![0.1, 0.05, 0.02, 0.13, 0.7],
        ];
        let (again, shares) = joined(&projected(&chain, 0..2), &projected(&chain, 2..4)).unwrap();
        assert!(again.concat().iter().zip(chain.concat()).all(|(a, b)| (a - b).abs() < 1e-12), "{again:?}");
        for (state, share) in shares.iter().enumerate() {
            let entering: f64 = shares.iter().zip(&chain).map(|(from, row)| from * row[state]).sum();
            assert!((entering - share).abs() < 1e-12);
        }
    }

    #[test]
    fn chains_that_are_too_busy_do_not_join() {
        let restless = vec![vec![0.5, 0.5], vec![0.4, 0.6]];
        assert!(
            matches!(joined(&restless, &restless), Err(Misfit::TooRestless(leaving)) if (leaving - 4.0).abs() < 1e-9)
        );
        let busy = vec![vec![0.5, 0.5], vec![0.5, 0.5]];
        assert_eq!(joined(&busy, &busy), Err(Misfit::NoRoom([0.5, 0.5])));
        assert_eq!(stationary(&vec![vec![0.0, 1.0, 0.0], vec![1.0, 0.0, 0.0], vec![0.1, 0.1, 0.8]]), Err(1));
    }
}
