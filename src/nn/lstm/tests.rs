use fastrand::Rng;

use super::*;

/// Sequences that overlap, repeat and stand apart.
const ENDS: [usize; 7] = [4, 5, 6, 6, 19, 11, 29];

fn problem(cell: Cell, layers: usize, head: &[usize]) -> (Lstm, SparseRows) {
    let rng = &mut Rng::with_seed(7);
    let shape = Shape {
        inputs: 9,
        hidden: 32,
        layers,
        head: head.to_vec(),
        outputs: 3,
        steps: 5,
        cell,
    };
    let mut net = Lstm::new(shape, rng);
    net.weights_mut()
        .iter_mut()
        .for_each(|weight| *weight += 0.2 * (rng.f32() - 0.5));
    let mut rows = SparseRows::new();
    for row in 0..30 {
        rows.push((0..row % 4).map(|_| (rng.u32(0..9), 4.0 * rng.f32() - 1.0)));
    }
    (net, rows)
}

fn random_gradients(height: usize, width: usize) -> Matrix {
    let rng = &mut Rng::with_seed(3);
    let mut gradients = Matrix::zeros(height, width);
    gradients.fill_with(|| rng.f32() - 0.5);
    gradients
}

#[track_caller]
fn assert_close(ours: &[f32], reference: &[f32]) {
    assert_eq!(ours.len(), reference.len());
    assert!(reference.iter().any(|value| value.abs() > 0.01));
    for (at, (a, b)) in ours.iter().zip(reference).enumerate() {
        assert!((a - b).abs() < 1e-4, "{a} is not {b} at {at}");
    }
}

fn assert_kernels_match(device: &candle_core::Device) {
    let mut pass = Pass::new();
    let cases: [(_, _, &[usize]); 3] = [
        (Cell::Standard, 2, &[16]),
        (Cell::Published, 2, &[32, 16]),
        (Cell::Standard, 1, &[]),
    ];
    for (cell, layers, head) in cases {
        let (net, rows) = problem(cell, layers, head);
        let mut reference = TensorPass::new(device.clone());
        let [first, second] = &mut [Rng::with_seed(1), Rng::with_seed(1)];
        let dropout = |rng| Some(Dropout { share: 0.5, rng });
        assert_close(
            pass.forward(&net, &rows, &ENDS, Read::Last, dropout(first)),
            reference
                .forward(&net, &rows, &ENDS, dropout(second))
                .unwrap(),
        );
        let gradients = random_gradients(ENDS.len(), 16);
        assert_close(
            pass.backward(&net, &rows, &gradients),
            reference.backward(&gradients).unwrap(),
        );
    }
}

#[test]
fn outputs_and_gradients_match_candle() {
    assert_kernels_match(&candle_core::Device::Cpu);
}

#[test]
#[ignore = "needs a GPU and --features cuda"]
fn outputs_and_gradients_match_on_a_gpu() {
    assert_kernels_match(&candle_core::Device::new_cuda(0).unwrap());
}

#[test]
fn reading_every_step_adds_up_the_gradients_of_every_prefix() {
    let (net, rows) = problem(Cell::Standard, 2, &[16]);
    let gradients = random_gradients(5, 16);
    let mut pass = Pass::new();
    let outputs = pass.forward(&net, &rows, &[9], Read::Every, None).clone();
    let mut expected = vec![0.0; net.weights().len()];
    for step in 0..5 {
        let mut prefix = net.clone();
        prefix.shape.steps = step + 1;
        let mut reference = TensorPass::new(candle_core::Device::Cpu);
        assert_close(
            outputs.row(step),
            reference
                .forward(&prefix, &rows, &[5 + step], None)
                .unwrap(),
        );
        let mut slope = Matrix::zeros(1, 16);
        slope.copy_from_slice(gradients.row(step));
        let gradient = reference.backward(&slope).unwrap();
        expected
            .iter_mut()
            .zip(gradient)
            .for_each(|(sum, part)| *sum += part);
    }
    assert_close(pass.backward(&net, &rows, &gradients), &expected);
}

#[test]
fn a_stream_gives_the_outputs_of_the_last_rows() {
    let (net, rows) = problem(Cell::Standard, 2, &[16]);
    let mut padded = SparseRows::new();
    (0..4).for_each(|_| padded.push([]));
    let (mut stream, mut pass) = (StreamingPass::new(&net), Pass::new());
    for row in 1..rows.len() {
        padded.push(rows.row(row).iter().copied());
        let expected = pass.forward(&net, &padded, &[padded.len() - 1], Read::Last, None);
        assert_close(stream.advance(&net, rows.row(row)), &expected[..3]);
    }
}

#[test]
fn a_state_steps_each_sequence_by_its_own_row() {
    let (net, rows) = problem(Cell::Published, 2, &[]);
    let mut state = CellState::new(&net, ENDS.len());
    for back in (0..5).rev() {
        let mut step = SparseRows::new();
        ENDS.iter()
            .for_each(|end| step.push(rows.row(end - back).iter().copied()));
        state.step(&net, &step);
    }
    let mut pass = Pass::new();
    assert_close(
        state.outputs(&net, 0..ENDS.len()),
        pass.forward(&net, &rows, &ENDS, Read::Last, None),
    );
}

#[test]
fn both_optimisers_take_their_textbook_first_step() {
    let (net, _) = problem(Cell::Standard, 1, &[]);
    let gradient = vec![-0.3; net.weights().len()];
    // Adam's first step is the rate; RMSProp divides that by the root of 1 - 0.99.
    for (mut optimiser, step) in [
        (Optimiser::adam(&net), 0.01),
        (Optimiser::rms_prop(&net), 0.1),
    ] {
        let mut moved = net.clone();
        optimiser.step(&mut moved, &gradient, 0.01);
        let expected: Vec<f32> = net.weights().iter().map(|weight| weight + step).collect();
        assert_close(moved.weights(), &expected);
    }
}
