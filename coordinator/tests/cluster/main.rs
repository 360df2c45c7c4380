//! The real `coord` and the real agent, as separate processes, with a stand-in for the trainer.
//!
//! This program is all three of the test runner, the worker and the worker's ranks: its first argument says which.

mod control;
mod coordinator;
mod energy;
#[cfg(feature = "etcd")]
mod failover;
mod faults;
mod files;
mod health;
mod mishaps;
mod puppet;
mod ranks;
mod refusals;
mod results;
mod serving;
mod site;
mod stand_in;
mod sweeps;
mod tls;
mod witness;
mod workers;

use std::process::ExitCode;

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

#[derive(Parser)]
struct Worker {
    #[command(flatten)]
    options: sedcoord_agent::Options,
}

macro_rules! trials {
    ($($test:path),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || {
            $test();
            Ok(())
        })),*]
    };
}

fn main() -> ExitCode {
    match std::env::args().nth(1).as_deref() {
        Some("rank") => stand_in::rank(),
        Some("devices") => stand_in::devices(),
        Some("probe") => stand_in::probe(),
        Some("--coordinator") => {
            sedcoord_agent::init_logging();
            if let Err(error) = sedcoord_agent::run(Worker::parse().options) {
                eprintln!("error: {error:#}");
                return if error.is::<sedcoord_agent::BadOptions>() { 2.into() } else { ExitCode::FAILURE };
            }
        }
        _ => return run_trials(),
    }
    ExitCode::SUCCESS
}

fn run_trials() -> ExitCode {
    let mut arguments = Arguments::from_args();
    let busy = libtest_mimic::run(&arguments, all_trials());
    let trials = waiting_trials();
    arguments.test_threads.get_or_insert(trials.len());
    let waiting = libtest_mimic::run(&arguments, trials);
    if busy.has_failed() { busy.exit_code() } else { waiting.exit_code() }
}

/// These mostly wait for leases to end, so they all run at once.
fn waiting_trials() -> Vec<Trial> {
    let alone = trials![
        serving::health_is_open_reflection_needs_the_token_and_messages_have_a_limit,
        serving::uploads_that_wait_their_turn_do_not_block_their_connection,
        health::a_gpu_that_breaks_takes_no_tasks_and_costs_them_nothing_until_it_works,
        serving::a_state_folder_without_locks_is_refused,
        serving::a_full_disk_loses_nothing_and_work_goes_on_once_there_is_room,
        serving::a_worker_that_is_cut_off_for_a_while_keeps_its_job,
    ];
    #[cfg(not(feature = "etcd"))]
    let several = trials![serving::a_build_without_etcd_says_how_to_get_it];
    #[cfg(feature = "etcd")]
    let several = trials![
        failover::a_killed_leader_is_replaced_and_returns_as_a_standby,
        failover::a_stopped_leader_hands_over_without_waiting_for_its_lease,
        failover::a_leader_paused_past_its_lease_steps_down_and_can_lead_again,
        failover::a_leader_behind_a_partition_is_replaced,
        failover::any_member_of_etcd_may_be_killed_and_then_its_quorum,
        failover::a_full_etcd_stops_no_job_and_is_put_right_once_there_is_room,
        failover::a_killed_worker_or_rank_resumes_under_a_new_leader,
        failover::setup::one_name_with_tls_serves_for_all_and_no_secret_is_logged,
        failover::setup::a_coordinator_that_does_not_belong_is_refused,
        failover::setup::without_etcd_a_coordinator_is_alive_but_not_ready_and_says_why,
    ];
    alone.into_iter().chain(several).collect()
}

fn all_trials() -> Vec<Trial> {
    trials![
        sweeps::metrics_equal_the_results_and_submitting_again_trains_nothing,
        sweeps::run_prints_a_table_and_leaves_a_private_state_that_can_be_read,
        sweeps::a_dry_run_needs_no_server_and_a_waiting_sweep_says_why,
        sweeps::a_gpu_is_shown_to_its_rank_alone_and_an_estimate_is_labelled,
        sweeps::synth_makes_a_data_set_and_refuses_a_folder_in_use,
        control::a_sweep_is_cancelled_by_its_owner_carries_on_and_is_deleted,
        control::retry_runs_only_what_failed_and_a_changed_file_keeps_the_earlier_results,
        control::a_drained_workers_job_moves_and_waiting_jobs_say_why,
        control::a_state_folder_is_read_and_watched_while_its_run_is_live,
        faults::each_kind_of_failure_has_its_retries_and_stops_no_other_job,
        faults::a_rank_that_makes_no_progress_is_ended,
        faults::a_killed_workers_job_moves_with_its_checkpoint,
        faults::run_carries_on_after_an_interrupt_or_a_kill_and_leaves_no_orphan,
        mishaps::a_typo_in_a_new_submission_leaves_the_running_or_finished_sweep_as_it_is,
        mishaps::an_inspection_moves_on_from_a_worker_that_lacks_the_data_and_names_it,
        mishaps::an_inspection_on_a_hung_mount_holds_up_no_other_sweep,
        mishaps::a_full_artifact_disk_shows_and_work_goes_on_once_there_is_room,
        mishaps::run_ends_on_a_full_artifact_disk_and_carries_on_later,
        mishaps::a_lost_model_is_trained_and_tested_again,
        mishaps::a_task_whose_folder_is_gone_has_the_energy_of_one_run,
        mishaps::files_are_not_taken_for_lost_while_the_artifacts_are_elsewhere,
        mishaps::lost_scores_by_class_are_made_again_without_training,
        mishaps::a_cancelled_sweep_is_deleted_while_its_task_has_yet_to_stop,
        mishaps::a_seed_that_finished_during_a_failover_is_not_left_pruned,
        mishaps::a_worker_of_another_release_finishes_its_task_and_gets_no_other,
        results::estimates_at_different_powers_are_not_averaged,
        results::the_meters_uncertainty_is_in_every_table_and_decides_the_front,
        results::scores_by_class_stay_out_of_the_store_and_go_with_their_last_sweep,
        workers::a_job_finishes_with_no_coordinator_and_is_delivered_to_the_next,
        workers::files_wait_on_the_worker_while_the_storage_fails,
        workers::a_worker_that_outstayed_its_lease_stops_its_stale_attempt,
        workers::a_batch_worker_exits_when_idle_and_not_before,
        health::a_gpu_without_kernels_is_left_out_or_refused,
        health::run_ends_with_the_reason_when_its_only_gpu_breaks,
        health::a_worker_on_which_task_after_task_crashes_rests_and_says_why,
        health::a_process_that_dies_for_lack_of_memory_is_not_blamed_on_its_machine,
        ranks::nccl_takes_two_workers_on_one_machine_for_two_hosts,
        energy::a_gpu_that_nvml_cannot_read_gives_no_weighted_psds,
        energy::a_paused_workers_gpu_gives_no_number,
        files::a_state_folder_gives_a_jobs_files_and_every_attempts_log,
        files::a_running_jobs_log_is_followed_to_its_end,
        files::artifacts_go_to_s3_and_only_the_coordinator_has_its_keys,
        ranks::ranks_on_one_worker_meet_on_loopback_and_see_each_others_gpus,
        ranks::a_job_spans_two_workers_that_share_a_gpu_over_gloo,
        ranks::the_rank_that_failed_first_is_named_and_every_device_is_freed,
        ranks::a_hanging_rank_ends_the_attempt,
        ranks::a_job_whose_second_rank_is_killed_carries_on,
        ranks::a_job_carries_on_with_another_number_of_devices,
        refusals::every_call_needs_the_token,
        refusals::the_first_server_makes_a_private_token_file,
        refusals::bad_input_exits_with_2_before_any_training,
        refusals::artifacts_stay_in_their_folder_and_stale_ones_are_refused,
        tls::a_job_spans_two_workers_that_have_only_the_authority_and_the_token,
        tls::a_coordinator_that_cannot_prove_itself_is_refused,
        tls::certificates_are_replaced_only_when_asked_and_the_token_stays,
        energy::ranks_counters_are_summed_through_a_failed_reading_and_exported,
        energy::a_coarse_tick_is_stated_and_idle_power_is_recorded,
        energy::power_is_integrated_where_there_is_no_counter,
        energy::a_reset_or_a_lost_gpu_gives_no_number,
        energy::a_gpu_that_another_process_uses_gives_no_number,
        energy::a_mig_slice_is_not_given_its_parents_energy,
        energy::rapl_meters_only_a_slot_that_has_the_whole_machine,
    ]
}
