use super::*;
use crate::testing::Points;

const STORES: [&str; 3] = ["Recomputed", "RowCache", "Matrix"];

/// Adds the rows at `positions`, and compares the sum with its definition.
fn check_rows(points: &Points, rows: &mut KernelRows<f32>, active: &[u32], positions: &[u32]) {
    let terms = Vec::from_iter(positions.iter().map(|&at| (at, f64::from(at % 7) - 2.5)));
    let mut out = vec![1.0; active.len()];
    rows.add_rows(active, &terms, &|at| at % 2 == 0, &mut out).unwrap();
    for (&sample, found) in active.iter().zip(out) {
        let term = |&(at, factor): &Term| factor * points.kernel(sample, active[at as usize]);
        assert!((found - 1.0 - terms.iter().map(term).sum::<f64>()).abs() < 1e-4);
    }
}

#[test]
fn every_store_adds_the_same_rows() {
    let points = Points::new(700);
    for name in STORES {
        points.with_store(&[name], 1e8, |store| {
            let mut cache = RowCache::default();
            let mut rows = KernelRows::new(store, &mut cache);
            check_rows(&points, &mut rows, &points.samples, &[3, 699, 512]);
            assert_eq!(rows.are_cheap(), name == "RowCache");
        });
    }
}

#[test]
fn every_store_fills_a_working_set_of_known_and_new_rows() {
    let (points, set) = (Points::new(700), Vec::from_iter((0..32).map(|i| 21 * i)));
    for name in STORES {
        points.with_store(&[name], 1e8, |store| {
            let (mut cache, mut out) = (RowCache::default(), vec![0.0; 32 * 32]);
            let mut rows = KernelRows::new(store, &mut cache);
            check_rows(&points, &mut rows, &points.samples, &set[5..20]);
            rows.fill(&points.samples, &set, &mut out).unwrap();
            for (i, &found) in out.iter().enumerate() {
                assert!((f64::from(found) - points.kernel(set[i / 32], set[i % 32])).abs() < 1e-5);
            }
        });
    }
}

#[test]
fn a_working_set_takes_the_values_that_it_shares_with_the_last() {
    let points = Points::new(700);
    points.with_store(&["Expanded"], 1e8, |store| {
        let mut cache = RowCache::default();
        let mut rows = KernelRows::new(store, &mut cache);
        // Overlapping sets with repeated samples, and then one with nothing new.
        for (size, step) in [(96, 2), (160, 3), (80, 3)] {
            let set = Vec::from_iter((0..size).map(|i| step * i as u32 % 400));
            let mut out = vec![0.0f32; size * size];
            rows.fill(&points.samples, &set, &mut out).unwrap();
            for (i, &found) in out.iter().enumerate() {
                let expected = points.kernel(set[i / size], set[i % size]);
                assert!((f64::from(found) - expected).abs() < 1e-5);
            }
        }
    });
}

#[test]
fn a_full_cache_evicts_and_stays_right() {
    let points = Points::new(700);
    points.with_store(&["RowCache"], 1e5, |store| {
        let mut cache = RowCache::default();
        let mut rows = KernelRows::new(store, &mut cache);
        for start in [0, 20, 300, 10] {
            check_rows(&points, &mut rows, &points.samples, &Vec::from_iter(start..start + 40));
        }
        assert!(!rows.are_cheap());
    });
}

#[test]
fn cached_rows_follow_shrinking() {
    let points = Points::new(1300);
    points.with_store(&["RowCache"], 5e5, |store| {
        let mut cache = RowCache::default();
        let mut rows = KernelRows::new(store, &mut cache);
        check_rows(&points, &mut rows, &points.samples, &Vec::from_iter(0..60));
        let kept = Vec::from_iter((0..1300).step_by(2));
        rows.shrink(&kept);
        check_rows(&points, &mut rows, &kept, &Vec::from_iter(0..60));
    });
}

#[test]
fn the_matrix_is_whole_and_read_in_place_only_in_its_own_precision() {
    let points = Points::new(301);
    points.with_store(&["Matrix"], 1e8, |store| {
        assert!(store.in_place::<f64>().is_none());
        let (matrix, values) = store.in_place::<f32>().unwrap();
        for (a, b) in (0..301 * 301).map(|i| (i / 301, i % 301)) {
            let found = values[matrix.index_of(a) * matrix.stride() + matrix.index_of(b)];
            assert!((f64::from(found) - points.kernel(a, b)).abs() < 1e-5);
        }
    });
}

#[test]
fn refined_values_of_far_samples_are_within_their_new_bound() {
    let mut points = Points::new(300);
    points.values[..80].iter_mut().for_each(|value| *value += 20.0);
    points.with_store(&["Matrix"], 1e8, |store| {
        let (gram, run, samples) = (store.gram, store.run, &points.samples);
        let mut bounds =
            ErrorBounds::measure(gram, samples, Precision::Single, &<_>::default(), run).unwrap();
        let mut matrix = GramMatrix::new(gram, samples, Precision::Single, run).unwrap();
        let worst = |matrix: &GramMatrix| {
            let value = |a, b| f64::from(matrix.values::<f32>().unwrap()[a * matrix.stride() + b]);
            let error =
                |i: usize| value(i / 20, i % 20) - points.kernel(i as u32 / 20, i as u32 % 20);
            (0..400).map(|i| error(i).abs()).fold(0.0, f64::max) / f64::from(f32::EPSILON)
        };
        let before = worst(&matrix);
        matrix.refine(gram, samples, &mut bounds, run).unwrap();
        assert!(worst(&matrix) <= 1.0 && bounds.largest < before);
    });
}

#[test]
fn double_precision_bypasses_a_single_precision_matrix() {
    let points = Points::new(300);
    points.with_store(&["Matrix"], 1e8, |store| {
        let mut out = [0.0];
        store.add_product(Precision::Double, &[7], &[(9, 1.0)], &mut out).unwrap();
        assert!((out[0] / points.kernel(7, 9) - 1.0).abs() < 1e-12);
    });
}
