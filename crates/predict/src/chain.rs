//! The arithmetic of combining two Markov chains, for `combine`.
//!
//! A chain's last state is **negative**: it stands for "none of the others". The other states are **positive**. In the
//! joined chain, every path from a positive state of one chain to a positive state of the other leads through the state
//! that is negative in both.

/// A transition matrix: `chain[from][to]` is the probability of that transition.
pub(crate) type Chain = Vec<Vec<f64>>;

/// The rounding error that a probability may have.
const TOLERANCE: f64 = 1e-9;

/// Why two chains cannot be joined.
#[derive(Debug, PartialEq)]
pub(crate) enum JoinError {
    /// The chains spend these fractions of the time in their positive states, which leaves none for the negative state.
    NoTimeInNeither([f64; 2]),
    /// The joined chain would have to leave its negative state with this probability, which is above 1.
    ExitsTooOften(f64),
}

/// The stationary distribution: the fraction of the time that the chain spends in each state. The error is a state from
/// which the chain never reaches its last state.
///
/// It uses the elimination of Grassmann, Taksar and Heyman, which never subtracts and so loses no digits.
pub(crate) fn stationary(chain: &Chain) -> Result<Vec<f64>, usize> {
    let mut chain = chain.clone();
    let last = chain.len() - 1;
    // Eliminate the states in turn, adding the paths through each to the transitions between the later states.
    for state in 0..last {
        let (eliminated, remaining) = chain.split_at_mut(state + 1);
        let leaving: f64 = eliminated[state][state + 1..].iter().sum();
        if leaving < f64::MIN_POSITIVE {
            return Err(state);
        }
        for transitions in remaining {
            transitions[state] /= leaving;
            let visits = transitions[state];
            for (probability, onward) in transitions.iter_mut().zip(&eliminated[state]).skip(state + 1) {
                *probability += visits * onward;
            }
        }
    }
    // Substitute back, relative to the last state.
    let mut time_fractions = vec![1.0; chain.len()];
    for state in (0..last).rev() {
        time_fractions[state] = (state + 1..=last).map(|from| time_fractions[from] * chain[from][state]).sum();
    }
    let sum: f64 = time_fractions.iter().sum();
    Ok(time_fractions.iter().map(|fraction| fraction / sum).collect())
}

/// Joins two chains, given their stationary distributions. Returns the joined chain and its stationary distribution.
/// Its states are the first chain's positive states, then the second's, then the negative state.
pub(crate) fn join(chains: [&Chain; 2], time_fractions: [&[f64]; 2]) -> Result<(Chain, Vec<f64>), JoinError> {
    let positive_counts = chains.map(|chain| chain.len() - 1);
    let time_positive = [0, 1].map(|side| time_fractions[side][..positive_counts[side]].iter().sum::<f64>());
    let neither = 1.0 - time_positive[0] - time_positive[1];
    let last = positive_counts[0] + positive_counts[1];
    if neither.is_nan() || neither <= TOLERANCE {
        return Err(JoinError::NoTimeInNeither(time_positive));
    }
    let mut joined = vec![vec![0.0; last + 1]; last + 1];
    // `first` is the index in the joined chain of the side's first state.
    for (side, first) in [(0, 0), (1, positive_counts[0])] {
        let chain = chains[side];
        let negative = positive_counts[side];
        for state in 0..negative {
            joined[first + state][first..first + negative].copy_from_slice(&chain[state][..negative]);
            joined[first + state][last] = chain[state][negative];
            // The flow into this state is unchanged, but all of it now comes from the joint negative state, which is
            // less probable than the chain's own.
            joined[last][first + state] = chain[negative][state] * time_fractions[side][negative] / neither;
        }
    }
    let leaving: f64 = joined[last].iter().sum();
    if leaving > 1.0 + TOLERANCE {
        return Err(JoinError::ExitsTooOften(leaving));
    }
    joined[last][last] = (1.0 - leaving).max(0.0);
    Ok((
        joined,
        [&time_fractions[0][..positive_counts[0]], &time_fractions[1][..positive_counts[1]], &[neither]].concat(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(first: &Chain, second: &Chain) -> Result<(Chain, Vec<f64>), JoinError> {
        join([first, second], [&stationary(first).unwrap(), &stationary(second).unwrap()])
    }

    /// The chain that results when all states outside `seen` are merged into one negative state.
    fn projected(chain: &Chain, seen: std::ops::Range<usize>) -> Chain {
        let time_fractions = stationary(chain).unwrap();
        let index_of = |state| seen.clone().position(|kept| kept == state);
        let mut flows = vec![vec![0.0; seen.len() + 1]; seen.len() + 1];
        for (from, transitions) in chain.iter().enumerate() {
            for (to, probability) in transitions.iter().enumerate() {
                flows[index_of(from).unwrap_or(seen.len())][index_of(to).unwrap_or(seen.len())] +=
                    time_fractions[from] * probability;
            }
        }
        flows
            .iter()
            .map(|transitions| transitions.iter().map(|flow| flow / transitions.iter().sum::<f64>()).collect())
            .collect()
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
        let (again, time_fractions) = joined(&projected(&chain, 0..2), &projected(&chain, 2..4)).unwrap();
        assert!(again.concat().iter().zip(chain.concat()).all(|(a, b)| (a - b).abs() < 1e-12), "{again:?}");
        for (state, fraction) in time_fractions.iter().enumerate() {
            let entering: f64 =
                time_fractions.iter().zip(&chain).map(|(from, transitions)| from * transitions[state]).sum();
            assert!((entering - fraction).abs() < 1e-12);
        }
    }

    #[test]
    fn incompatible_chains_do_not_join() {
        let fast_switching = vec![vec![0.5, 0.5], vec![0.4, 0.6]];
        let result = joined(&fast_switching, &fast_switching);
        assert!(matches!(result, Err(JoinError::ExitsTooOften(leaving)) if (leaving - 4.0).abs() < 1e-9));
        let half_positive = vec![vec![0.5, 0.5], vec![0.5, 0.5]];
        assert_eq!(joined(&half_positive, &half_positive), Err(JoinError::NoTimeInNeither([0.5, 0.5])));
        assert_eq!(stationary(&vec![vec![0.0, 1.0, 0.0], vec![1.0, 0.0, 0.0], vec![0.1, 0.1, 0.8]]), Err(1));
    }
}
