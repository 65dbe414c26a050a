"""Names that the manual of release 7d987f1 documents, or that its files store, keep their spelling.

The tables list that release. Never change a name or key in them: add nothing but new entries.
"""

import inspect
from annotationlib import Format
from importlib import import_module
from pkgutil import resolve_name

import pytest

from gazewave import api

API_PARAMETERS = {
    "atari_tables": "study out",
    "predict_frames": "run trial out progress",
    "rollout": "run episodes seed progress",
    "back_up": "study progress",
    "set_up_detectron2": "progress",
    "train_detector": "study out seed settings annotations progress",
    "write_beliefs": "study detector out data progress",
    "write_panoptic": "study out data progress",
    "doctor": "",
    "compare": "study models runs eeg seed settings progress",
    "datasets": "study preprocessed",
    "make_demo": "folder participants progress",
    "demonstrate": "study game settings seed progress",
    "detect_fixations": "file out screen_px screen_cm distance_cm settings stream",
    "export": "study to out data simulated internal progress",
    "fetch_stroop_study": "study url progress",
    "import_files": "study files settings progress",
    "preview_import": "study files settings progress keep",
    "inspect_file": "file",
    "last_comparison": "study",
    "predict": "run trials samples out seed progress",
    "predict_next": "run trials out progress",
    "preprocess": "study progress workers",
    "record": "out seconds other_computers stop progress",
    "load_replay": "study run data",
    "export_replay": (
        "study out runs participant trial others sample overlaid heat belief eeg channel speed "
        "at_s seconds agent data simulated internal progress"
    ),
    "decide": "study recording choice kind names reason",
    "review": "study recording",
    "score": "predicted human",
    "attach_session": "study",
    "connect_session": "study participant protocol simulate settings rerun",
    "control_session": "study command text",
    "run_session": "study participant protocol simulate settings rerun reason progress",
    "verdict": "study participant protocol",
    "change_settings": "study section changes",
    "add_participant": "study participant simulated screening",
    "new_study": "folder",
    "open_study": "folder",
    "set_screening": "study participant changes",
    "cancel_sweep": "study grid progress",
    "sweep": "study grid on workers dry_run wait progress",
    "measure_sync": "file second_file by plot",
    "resume": "study run progress",
    "train": "study model out seed settings progress",
    "plan_withdrawal": "study participant source",
    "withdraw": "study participant source",
}

# Module, then name, then the parameters of a function or of a constructor that the manual calls.
DOCUMENTED_IMPORTS = {
    "api": {"GazewaveError": "", "Cancelled": "", "Step": "done total label left_s"},
    "api.plays": {"plays": "study", "arrays_of": "study play progress"},
    "core.errors": {"GazewaveError": ""},
    "core.geometry": {"Gaze": "", "Screen": "", "GRID_COLUMNS": "", "GRID_ROWS": ""},
    "core.progress": {"Progress": ""},
    "core.scanpath": {"Scanpath": ""},
    "core.stream": {
        "Channel": "label type unit eye",
        "StreamHeader": "name type channels rate_hz format",
    },
    "devices.blocks": {"Block": "values time_s"},
    "devices.bridge": {"Device": "", "run_bridge": "parent device"},
    "devices.clock": {"DeviceClock": ""},
    "jobs.process": {"serve": "work"},
    "models.checkpoint": {"Parts": ""},
    "models.recipe": {"Recipe": ""},
    "models.scanpath.histories": {"Histories": "", "Scenes": ""},
    "models.scanpath.stepwise": {"Stepwise": ""},
    "protocols.protocol": {"Protocol": "", "Text": "", "balanced": "conditions count rng"},
    "protocols.scene": {"Scene": ""},
    "protocols.trial": {"Answer": "", "Outcome": "", "Shown": "", "Trial": ""},
    "streams.lsl": {"now_s": ""},
}

# The members that the manual's recipes override or use.
DOCUMENTED_MEMBERS = {
    ("devices.bridge", "Device"): "name advice repeats_for_s open read close",
    ("devices.clock", "DeviceClock"): "stamps_s",
    ("models.scanpath.histories", "Histories"): "recent trial",
    ("models.scanpath.histories", "Scenes"): "examples",
    ("models.scanpath.stepwise", "Stepwise"): "log_maps stop_chance scenes count",
    ("protocols.protocol", "Protocol"): "name needs_gaze draw_trials slide judge scene",
    ("protocols.trial", "Answer"): "given",
    ("protocols.trial", "Outcome"): "UNANSWERED",
    ("protocols.trial", "Shown"): "key",
    ("protocols.trial", "Trial"): "condition facts slide keys right_answer",
}

# Field names are the keys of study.toml, --set and stored JSON. A class may move or be renamed.
SETTINGS_FIELDS = {
    "gazewave.workflows.atari.training:_AtariSplitSettings": ("data game leave_out"),
    "gazewave.workflows.scanpath.comparison.pipeline:CompareSettings": (
        "data by folds samples features workers"
    ),
    "gazewave.workflows.atari.demonstrations:DemonstrationSettings": ("games skills frames"),
    "gazewave.workflows.preprocessing.eye_events:_ScreenOptions": (
        "width_px height_px width_cm height_cm distance_cm"
    ),
    "gazewave.workflows.scanpath.training:_ScanpathSplitSettings": ("data leave_out_slides"),
    "gazewave.core.eeg_findings:ChannelFinding": (
        "label bad auto_bad fault reason low_db high_db mains_uv position"
    ),
    "gazewave.core.eeg_findings:ComponentOverride": ("weights remove"),
    "gazewave.core.eeg_findings:ComponentFinding": (
        "number kind removed auto_removed reason variance_share weights"
    ),
    "gazewave.core.eeg_findings:Overrides": ("channels components"),
    "gazewave.core.health:Limits": (
        "impedance_kohm mains_uv noise_uv accuracy_deg precision_deg gaze_lost_share "
        "dropped_frames_share bad_channels_share bad_trials_share"
    ),
    "gazewave.core.lag:Lag": (
        "lag_ms drift_ppm reason at_s start_s lag_uncertainty_ms drift_uncertainty_ppm saccades "
        "stretches blink_lag_ms"
    ),
    "gazewave.core.lag:LagWindow": ("time_s lag_ms uncertainty_ms"),
    "gazewave.core.atari:AtariTrial": (
        "name identity origin game participant simulated frames averaged degree_px"
    ),
    "gazewave.core.signals:Correction": ("method text offset_s drift_ppm at_s"),
    "gazewave.formats.scanpath.coco_search18:_TrialEntry": (
        "name subject task bbox X Y T eeg_data eeg_scale simulated regions"
    ),
    "gazewave.formats.scanpath.coco_search18:_RegionEntry": ("label bbox"),
    "gazewave.jobs.slurm:SlurmSettings": (
        "partition account qos constraint exclude gres gpus cpus memory_gb time_min"
    ),
    "gazewave.models.atari.settings:AtariSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate"
    ),
    "gazewave.models.atari.settings:BcSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate gaze whiten gaze_layer "
        "gaze_weight focused aligned gabril_weight gabril_temperature predictor predictor_epochs "
        "temperature rollouts rollout_frames dropout"
    ),
    "gazewave.models.atari.settings:BcoSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate gaze whiten gaze_layer "
        "gaze_weight focused aligned gabril_weight gabril_temperature predictor predictor_epochs "
        "temperature rollouts rollout_frames inverse_epochs inverse_frames"
    ),
    "gazewave.models.atari.settings:GazeMapSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate"
    ),
    "gazewave.models.atari.settings:GazeNetSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate cues"
    ),
    "gazewave.models.atari.settings:PolicySettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate gaze whiten gaze_layer "
        "gaze_weight focused aligned gabril_weight gabril_temperature predictor predictor_epochs "
        "temperature rollouts rollout_frames"
    ),
    "gazewave.models.atari.settings:TrexSettings": (
        "preset epochs epoch_frames held_out width batch optimiser rate gaze whiten gaze_layer "
        "gaze_weight focused aligned gabril_weight gabril_temperature predictor predictor_epochs "
        "temperature rollouts rollout_frames pairs snippet rank_by mask_rows ppo_epochs ppo_steps "
        "ppo_width ppo_rate"
    ),
    "gazewave.models.atari.run:AtariRecord": (
        "format_version model seed settings data versions created training left_out"
    ),
    "gazewave.models.atari.split:PlaySegment": ("play first end"),
    "gazewave.models.registry:BaselineSettings": ("epochs blind"),
    "gazewave.models.registry:IrlSettings": (
        "epochs blind preset beliefs width history eeg_reaches start steps fovea_patches "
        "inhibition_patches slides_per_iteration scanpaths_per_slide discriminator_batch "
        "discriminator_rate gradient_penalty centred_reward policy_batch policy_rate clip "
        "discount gae_lambda value_weight entropy_weight momentum schedule"
    ),
    "gazewave.models.registry:ModelSettings": ("epochs blind"),
    "gazewave.models.registry:ScanpathSettings": (
        "epochs blind eeg pictures width members components batch rate prior dropout"
    ),
    "gazewave.models.panoptic.coco_import:_CocoAnnotation": (
        "image_id file_name segments_info category_id bbox segmentation"
    ),
    "gazewave.models.panoptic.coco_import:_CocoCategory": ("id name isthing"),
    "gazewave.models.panoptic.coco_import:_CocoFile": ("images annotations categories"),
    "gazewave.models.panoptic.coco_import:_CocoImage": ("id file_name width height slide extra"),
    "gazewave.models.panoptic.coco_import:_CocoSegment": ("id category_id"),
    "gazewave.models.panoptic.detector:DetectorRecord": (
        "format_version classes settings start seed data simulated versions created "
        "training_slides held_out_slides scores losses"
    ),
    "gazewave.models.panoptic.detector:DetectorSettings": (
        "start classes steps batch size_px learning_rate frozen_stages held_out blur_px"
    ),
    "gazewave.models.panoptic.detector:DetectionScore": (
        "regions iou class_accuracy false_detections"
    ),
    "gazewave.models.recipe:Recipe": ("model seed settings vocabulary"),
    "gazewave.models.run_directory:RunRecord": (
        "model seed settings vocabulary format_version detector_digest data simulated left_out "
        "left_out_slides versions created inputs training_trials left_out_trials"
    ),
    "gazewave.models.scanpath.vocabulary:EegScale": ("name mean sd"),
    "gazewave.models.scanpath.vocabulary:Vocabulary": (
        "tasks classes saw_bare_slides eeg median_duration_ms median_scanpath_ms"
    ),
    "gazewave.protocols.atari.protocol:Atari": (
        "version practice_trials cross_dwell_s cross_margin_deg cross_timeout_s seed background "
        "font instructions calibration_text ready_text pause_text resume_text thanks_text game "
        "trials play_s rest_s start averaged skill rest_text practice_text saved_text anew_text "
        "restoring_text"
    ),
    "gazewave.protocols.registry:ProtocolSettings": ("stroop stroop_keys pictures atari"),
    "gazewave.protocols.stroop.colour_words:ColourWords": (
        "version practice_trials slide_s gap_s gap_jitter_s break_every cross cross_dwell_s "
        "cross_margin_deg cross_timeout_s seed background font instructions calibration_text "
        "right_text mistaken_text unanswered_text ready_text break_text pause_text resume_text "
        "thanks_text trials colours words"
    ),
    "gazewave.protocols.atari.game:SavedGame": ("game seed actions score memory_crc"),
    "gazewave.protocols.photodiode_test:DisplayLatency": ("delay_ms spread_ms flashes"),
    "gazewave.protocols.images.protocol:ImageViewing": (
        "version practice_trials slide_s gap_s gap_jitter_s break_every cross cross_dwell_s "
        "cross_margin_deg cross_timeout_s seed background font instructions calibration_text "
        "right_text mistaken_text unanswered_text ready_text break_text pause_text resume_text "
        "thanks_text folder task trials order cue_s cue_text answer_dwell_s answer_margin_deg"
    ),
    "gazewave.protocols.protocol:Protocol": (
        "version practice_trials slide_s gap_s gap_jitter_s break_every cross cross_dwell_s "
        "cross_margin_deg cross_timeout_s seed background font instructions calibration_text "
        "right_text mistaken_text unanswered_text ready_text break_text pause_text resume_text "
        "thanks_text"
    ),
    "gazewave.protocols.atari.segment:SegmentStart": ("saved averaged ale_py at"),
    "gazewave.protocols.stroop.gaze:Stroop": (
        "version practice_trials slide_s gap_s gap_jitter_s break_every cross cross_dwell_s "
        "cross_margin_deg cross_timeout_s seed background font instructions calibration_text "
        "right_text mistaken_text unanswered_text ready_text break_text pause_text resume_text "
        "thanks_text trials colours words preset answer_dwell_s answer_margin_deg correct_label "
        "wrong_label"
    ),
    "gazewave.protocols.stroop.keys:StroopKeys": (
        "version practice_trials slide_s gap_s gap_jitter_s break_every cross cross_dwell_s "
        "cross_margin_deg cross_timeout_s seed background font instructions calibration_text "
        "right_text mistaken_text unanswered_text ready_text break_text pause_text resume_text "
        "thanks_text trials colours words keys neutral_words"
    ),
    "gazewave.protocols.trial:Trial": (
        "number practice condition facts slide regions target keys right_answer gap_s"
    ),
    "gazewave.protocols.validation:ValidationPoint": (
        "target_px gaze_px samples_px accuracy_deg precision_deg lost_share"
    ),
    "gazewave.protocols.validation:Validation": ("points"),
    "gazewave.study.decisions:ReviewDecisions": ("decisions circumstances"),
    "gazewave.study.decisions:Decision": ("kind name choice reason weights onset_s at"),
    "gazewave.study.derivatives.summary:EegSummary": (
        "rate_hz duration_s channels band_hz bad_channels components removed epochs "
        "dropped_epochs steps"
    ),
    "gazewave.study.derivatives.summary:GazeSummary": (
        "rate_hz lost_share trackers_events knows_degrees"
    ),
    "gazewave.study.derivatives.summary:PreprocessingInputs": ("decided replaced faults"),
    "gazewave.study.derivatives.summary:InputDigests": ("settings content stamp files"),
    "gazewave.study.derivatives.summary:ReviewData": (
        "labels channels components trials markers gaze_unit frame"
    ),
    "gazewave.study.derivatives.summary:PreprocessingSummary": (
        "inputs simulated start_s outcomes excluded scanpaths eeg gaze lag corrections notes"
    ),
    "gazewave.study.derivatives.summary:TrialFinding": (
        "number condition onset_s duration_s outcome excluded reason auto_excluded large_epoch"
    ),
    "gazewave.study.settings.eeg:EegSettings": (
        "highpass_hz lowpass_hz task_margin_s bad_channel_db artefacts epoch_start_s epoch_end_s "
        "reject_uv"
    ),
    "gazewave.study.settings.gaze:GazeSettings": (
        "events saccade_deg_per_s shortest_fixation_s longest_blink_s pupil_baseline_s"
    ),
    "gazewave.study.sourcedata.imported:ImportMetadata": (
        "screen_px screen_cm distance_cm align trial_markers trial_s eeg_stream gaze_stream "
        "eeg_channels"
    ),
    "gazewave.study.sourcedata.imported:ImportRecord": (
        "participant simulated task session run files circumstances holds imported"
    ),
    "gazewave.study.sourcedata.imported:ImportSettings": (
        "screen_px screen_cm distance_cm align trial_markers trial_s eeg_stream gaze_stream "
        "eeg_channels participant task session consent_to_share"
    ),
    "gazewave.study.sourcedata.imported:ImportedFile": ("name sha256 identity"),
    "gazewave.study.atari.imported:AtariImportSettings": (
        "game averaged participant consent_to_share"
    ),
    "gazewave.study.atari.imported:AtariImportRecord": (
        "participant simulated game averaged degree_px identity trial prefix first_frame frames "
        "frames_with_gaze rows_file pictures_file sha256 listing replaces imported"
    ),
    "gazewave.study.settings.rig:RigSettings": (
        "gaze gp3_host gp3_port eyelink_host eyelink_rate_hz gaze_stream gaze_channels gaze_unit "
        "gaze_origin eeg nautilus_serial nautilus_rate_hz eeg_stream eeg_channels other_computers "
        "photodiode_patch photodiode_channel light_delay_ms backup_folder"
    ),
    "gazewave.study.settings.rig:ScreenSettings": (
        "number width_cm height_cm distance_cm measured"
    ),
    "gazewave.study.participants.screening:Screening": (
        "consent consent_to_share age_years sex handedness glasses colour_vision game_experience"
    ),
    "gazewave.study.sourcedata.session_record:SessionCheck": ("name passed text"),
    "gazewave.study.sourcedata.session_record:SessionDesign": (
        "participant simulated group protocol version settings materials run rerun_of of_trials"
    ),
    "gazewave.study.sourcedata.session_record:SessionRecord": (
        "participant simulated group protocol version settings materials run rerun_of of_trials "
        "screen refresh_hz light_delay_ms devices limits checks reason validation impedances_kohm "
        "started gazewave"
    ),
    "gazewave.study.sourcedata.session_record:Verdict": (
        "usable simulated trials bad_trials bad_channels lost_samples gaze_lost_share "
        "dropped_frames lag findings"
    ),
    "gazewave.study.settings.study:AnalysisSettings": (
        "highpass_hz lowpass_hz task_margin_s bad_channel_db artefacts epoch_start_s epoch_end_s "
        "reject_uv events saccade_deg_per_s shortest_fixation_s longest_blink_s pupil_baseline_s"
    ),
    "gazewave.study.settings.study:StudySettings": (
        "format_version id screen rig limits protocols analysis"
    ),
}


def assert_parameters_start_with(function, expected):
    names = expected.split()
    signature = inspect.signature(function, annotation_format=Format.STRING)
    assert list(signature.parameters)[: len(names)] == names


@pytest.mark.parametrize(("name", "expected"), API_PARAMETERS.items())
def test_api_function_keeps_parameter_names_and_order(name, expected):
    assert name in api.__all__
    assert_parameters_start_with(getattr(api, name), expected)


@pytest.mark.parametrize(("module_name", "expected"), DOCUMENTED_IMPORTS.items())
def test_documented_module_exports_documented_names(module_name, expected):
    module = import_module(f"gazewave.{module_name}")
    for name, parameters in expected.items():
        assert hasattr(module, name), name
        if parameters:
            assert_parameters_start_with(getattr(module, name), parameters)


@pytest.mark.parametrize(("location", "expected"), DOCUMENTED_MEMBERS.items())
def test_documented_class_keeps_documented_members(location, expected):
    module_name, class_name = location
    documented_class = getattr(import_module(f"gazewave.{module_name}"), class_name)
    members = {*dir(documented_class)}
    for base in documented_class.__mro__:
        members |= inspect.get_annotations(base, format=Format.STRING).keys()
    assert set(expected.split()) - members == set()


@pytest.mark.parametrize(("class_path", "expected"), SETTINGS_FIELDS.items())
def test_settings_class_keeps_stored_field_names(class_path, expected):
    assert set(expected.split()) - resolve_name(class_path).model_fields.keys() == set()
