//! What Prometheus scrapes. No label holds anything that a caller sent.

use std::sync::LazyLock;

use prometheus::{
    Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge, TextEncoder, exponential_buckets, linear_buckets,
    register_histogram, register_histogram_vec, register_int_counter, register_int_counter_vec, register_int_gauge,
    register_int_gauge_vec,
};

use crate::proto::{EndReason, EventKind};

pub static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::register().expect("the names are valid and distinct"));

pub struct Metrics {
    pub calls_active: IntGauge,
    pub calls_limit: IntGauge,
    pub calls_refused: IntCounterVec,
    pub calls_failed: IntCounter,
    pub queue_wait: HistogramVec,
    pub step_duration: HistogramVec,
    pub batch_size: HistogramVec,
    pub decision_latency: Histogram,
    pub events: IntCounterVec,
    pub turns_ended: IntCounterVec,
    pub text_late: IntCounter,
    pub subscriber_losses: IntCounter,
    pub recordings_failed: IntCounter,
    pub engines: EngineMetrics,
}

/// By the engine's name, and where it applies, by its role: `decider` or `shadow`.
pub struct EngineMetrics {
    pub calls: IntCounterVec,
    pub dead_air: HistogramVec,
    pub timeouts: IntCounterVec,
    pub resumed: IntCounterVec,
    pub barge_ins: IntCounterVec,
    pub disagreements: IntCounterVec,
    pub fallbacks: IntCounterVec,
    pub shadows_shed: IntCounterVec,
}

impl EngineMetrics {
    fn register() -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str, labels: &[&str]| {
            register_int_counter_vec!(format!("duplexd_engine_{name}_total"), help, labels)
        };
        let (by_role, edges) = (["engine", "role"], linear_buckets(0.16, 0.16, 16)?);
        let dead_air = "From the end of speech to the engine's ending of the turn";
        Ok(Self {
            calls: counter("calls", "Calls that it began or took over", &by_role)?,
            dead_air: register_histogram_vec!("duplexd_engine_dead_air_seconds", dead_air, &by_role, edges)?,
            timeouts: counter("timeouts", "Turns that only the timeout ended", &by_role)?,
            resumed: counter("resumed", "Turns after whose ending the user went on within a second", &by_role)?,
            barge_ins: counter("barge_ins", "Times that it stopped the agent", &by_role)?,
            disagreements: counter("disagreements", "Events that only one gave", &["engine", "shadow", "kind", "by"])?,
            fallbacks: counter("fallbacks", "Calls that it lost by failing or stalling", &["engine"])?,
            shadows_shed: counter("shadows_shed", "Calls that it could not shadow to their end", &["engine"])?,
        })
    }
}

impl Metrics {
    fn register() -> prometheus::Result<Self> {
        // One edge is a chunk's 160 ms.
        let seconds = || exponential_buckets(0.16 / 512.0, 2.0, 15);
        let by_pool = |name: &str, help: &str, buckets| register_histogram_vec!(name, help, &["pool"], buckets);
        let counters = |name: &str, help: &str, label, values: Vec<String>| {
            let counters = register_int_counter_vec!(name, help, &[label])?;
            values.iter().for_each(|value| counters.with_label_values(&[value]).reset());
            prometheus::Result::Ok(counters)
        };
        let build = register_int_gauge_vec!("duplexd_build_info", "Always 1", &["version"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let refusals = ["full", "draining", "invalid"].map(String::from).into();
        let kinds = (1..).map_while(|n| EventKind::try_from(n).ok()).map(EventKind::name).collect();
        let reasons = (1..).map_while(|n| EndReason::try_from(n).ok()).map(EndReason::name).collect();
        Ok(Self {
            calls_active: register_int_gauge!("duplexd_calls_active", "Calls that are open")?,
            calls_limit: register_int_gauge!("duplexd_calls_limit", "The most calls that may be open")?,
            calls_refused: counters("duplexd_calls_refused_total", "Calls not admitted", "reason", refusals)?,
            calls_failed: register_int_counter!("duplexd_calls_failed_total", "Admitted calls that ended in an error")?,
            queue_wait: by_pool("duplexd_queue_wait_seconds", "How long a live job waited for a thread", seconds()?)?,
            step_duration: by_pool("duplexd_step_duration_seconds", "How long a batch took to compute", seconds()?)?,
            batch_size: by_pool("duplexd_batch_size", "The jobs in a batch", exponential_buckets(1.0, 2.0, 5)?)?,
            decision_latency: register_histogram!(
                "duplexd_decision_latency_seconds",
                "From reading a live chunk's last packet to its decision, any wait for the ASR included",
                seconds()?
            )?,
            events: counters("duplexd_events_total", "Events published", "kind", kinds)?,
            turns_ended: counters("duplexd_turns_ended_total", "Turns ended", "reason", reasons)?,
            text_late: register_int_counter!("duplexd_text_late_total", "Chunks that went ahead of the ASR's text")?,
            subscriber_losses: register_int_counter!("duplexd_subscriber_losses_total", "Items that subscribers lost")?,
            recordings_failed: register_int_counter!("duplexd_recordings_failed_total", "Recordings left incomplete")?,
            engines: EngineMetrics::register()?,
        })
    }
}

/// Prometheus's text format.
pub fn scrape() -> String {
    TextEncoder::new().encode_to_string(&prometheus::gather()).expect("a string takes any text")
}
