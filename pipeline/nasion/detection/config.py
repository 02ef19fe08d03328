"""Every threshold of detection.

Each comment says what a threshold judges, and what a higher value does. Each section names the
function that applies its thresholds, whose docstring has the formula.

A name ends in its unit: `_s` seconds, `_m` metres, `_hz` hertz, `_v` volts, `_share` a part of a
whole from 0 to 1, and `_ratio` a multiple of something else. A `power_ratio` compares squared
volts, so 16 means four times the amplitude. The rest are counts, scores, quantiles or correlations.

A change of a default changes results, so it needs a new `nasion.METHOD_VERSION`.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DetectionConfig:
    """The thresholds by which channels and bursts are judged, in files and in streams."""

    # ---- Shared by several rules

    #: A channel that works for less of the time is bad throughout. Its lasting power is read at
    #: this quantile over time. Higher: intermittent faults cost a whole channel sooner.
    min_working_share: float = 0.25
    #: A shorter recording is still searched, but a fault can hide in it, so it is never called
    #: good (`findings.Detections.unjudged`). Higher: more short recordings are said to need a look.
    min_judged_s: float = 8
    #: The nearest channels, which predict a channel and are tested for an event's field.
    #: Higher: more is explained as brain, so less is found.
    n_near_neighbours: int = 8
    #: With no neighbour this near, a fault is only `doubtful`: a shallow source would not show on
    #: the others either. Higher: sparse caps get more repairs, some of them of real activity.
    max_neighbour_distance_m: float = 0.1
    #: A standstill counts only if the channel at this quantile of the cap moves, so that a paused
    #: amplifier breaks nothing. Higher: it still counts when more of the cap stands still.
    moving_channels_quantile: float = 0.75
    #: What is typical of the cap is its median, but at most this multiple of the sound channels'
    #: (`coarse.typical`). Higher: where most of the cap is noisy, slight noise is missed.
    typical_power_ratio: float = 2
    #: Clean STFT frames that a channel needs before a fit trusts it (`search.Screening.trusted`).
    #: Higher: more channels are predicted from their position alone, and feed no repair.
    trusted_min_frames: int = 8

    # ---- The sound channels: `sound.find_sound`

    #: A channel with a smaller peak-to-peak range in a frame is flat, whatever the others do: an
    #: amplifier's own noise is larger. Higher: a suppressed background is taken for a fault.
    min_range_v: float = 0.3e-6
    #: One under this range may be dead, and counts as sound only if there are no others. Higher:
    #: the others are judged against louder channels.
    quiet_range_v: float = 4e-6
    #: No head makes a larger range, hum aside. Higher: more such swings must also pass the tests of
    #: field and waveform.
    max_range_v: float = 5e-3
    #: A channel whose own noise is over this multiple of the field's power is not among the sound
    #: ones. Higher: more noise can hide in a cap of which most is noisy.
    sound_noise_power_ratio: float = 2
    #: A channel is part of a head if, in some band, the field has this multiple of its own noise.
    #: Higher: poor recordings are more often said to hold no EEG.
    head_field_power_ratio: float = 1
    #: With fewer channels, a field cannot be told from noise. Higher: more small caps of pure noise
    #: pass for EEG.
    head_min_channels: int = 6
    #: With fewer electrodes, as in a sleep montage, channels that share no field only need a look,
    #: unless they hold white noise. Lower: real recordings on small caps are called unusable.
    head_sure_channels: int = 12
    #: Noise is white if 1 to 13 Hz has under this multiple of the power density of 13 to 45 Hz.
    #: Higher: a small cap with much muscle is more often called unusable.
    head_white_density_ratio: float = 1.5
    #: The reference is in doubt if what all channels share has this multiple of the amplitude in
    #: which they differ. Lower: sound recordings with a distant reference need a look.
    shared_size_ratio: float = 8

    # ---- Flat channels: `channels.find_flat`, and `stream.StreamDetector._flat_or_saturated`

    #: A frame is flat under this multiple of the typical peak-to-peak range. Higher: quiet but
    #: working channels are called `flat`.
    flat_range_ratio: float = 0.07
    #: A channel that hums is flat by the same ratio if it is so below this frequency. Higher: the
    #: hum's harmonics, which the coarse grid folds down, can hide a dead electrode.
    flat_under_hum_hz: float = 20
    #: Among pairs, a channel with this multiple of the lower quartile's range is not typical
    #: (`pairs.judge_pairs`). Higher: beside a loose reference, sound channels can seem flat.
    pairs_loud_range_ratio: float = 4
    #: An all-zero channel with a higher `channels.reference_score` is the reference, and sound.
    reference_min_score: float = 0.55
    #: On the midline, where most references lie and where they score lowest, this is enough.
    #: Higher, for either: more true references are called `flat`, and rebuilt.
    midline_reference_min_score: float = 0.45

    #: In an average reference, a channel was flat if its neighbours predict it under this many
    #: times better than the cap's mean does (`channels.find_averaged_flat`)...
    averaged_flat_gain_ratio: float = 1.1
    #: ...and under this many in its best band. Higher, for either: more are found, and some sound
    #: ones with them.
    averaged_flat_band_gain_ratio: float = 1.6
    #: They must also miss it by this multiple of what they miss of each other. Higher: fewer.
    averaged_flat_power_ratio: float = 1.65

    # ---- Predicting a channel from its neighbours: `channels.regress_on_neighbours`

    #: Frames of 0.5 s that a channel needs to be judged. Higher: short recordings go unjudged.
    regression_min_frames: int = 6
    #: A neighbour must be readable in this share of the channel's frames. Higher: more neighbours
    #: with marks or bursts give way to further ones.
    neighbour_overlap_share: float = 0.75

    # ---- Noisy and unrelated channels: `channels.find_noisy`
    # A band is unpredictable if it passes either pair of limits, and the fifth limit too.
    # Higher, for any of the five: fewer channels are `noisy` or `unrelated`.

    #: First pair: most of the band's power is residual...
    high_residual_share: float = 0.65
    #: ...and that residual is this multiple of the neighbours' residuals.
    high_residual_power_ratio: float = 2.5
    #: Second pair: less of the band's power is residual...
    low_residual_share: float = 0.4
    #: ...but that residual stands out further from the neighbours' residuals.
    low_residual_power_ratio: float = 7
    #: The residual must also matter: it is this multiple of the median channel's whole power.
    min_residual_power_ratio: float = 0.7
    #: Unpredictable bands, of six, that make a channel broken. A rhythm fills two at most.
    #: Higher: fewer channels are `noisy` or `unrelated`, and narrower noise is left.
    broken_min_bands: int = 4
    #: One of those bands must be among this many of the lowest, which muscle spares. Higher:
    #: muscle is taken for noise.
    n_muscle_free_bands: int = 2
    #: A broken channel is `noisy` above this multiple of its neighbours' power, in any band.
    #: Higher: more are called `unrelated` instead, and the same channels are found. To find fewer,
    #: raise the five limits above, or `broken_min_bands`.
    noisy_power_ratio: float = 5
    #: A broken channel with no two neighbours near is `doubtful` under this multiple of the median
    #: channel's power. Higher: more noise is left on sparse caps.
    sparse_noisy_power_ratio: float = 8
    #: A broken channel with more residual than this feeds no repair, even if it is left as it is.
    #: Higher: more noise can reach its neighbours' repairs.
    useless_residual_share: float = 0.7
    #: One unpredictable band is `doubtful` if its residual is this multiple of the median channel's
    #: power. Higher: fewer are listed; no repair changes.
    doubtful_band_power_ratio: float = 8
    #: So is a residual this multiple of the neighbours' residuals across all bands, whatever its
    #: size. Higher: fewer are listed; no repair changes.
    doubtful_residual_power_ratio: float = 8

    # ---- Faults in some frequencies only: `channels.find_noisy`

    #: A channel that is not broken still hisses if so many of the top bands are unpredictable...
    hissing_min_bands: int = 2
    #: ...and their residual is this multiple of a typical channel's whole EEG. Higher, for either:
    #: more muscle and hiss is only `doubtful`.
    hissing_power_ratio: float = 1.5
    #: Muscle shows a little on the neighbours, and an electrode's noise not at all. So noise that
    #: rises with frequency is only `doubtful` if under this share of those top bands is residual...
    muscle_residual_share: float = 0.85
    #: ...unless it is this multiple of a typical channel's whole EEG. Higher, for either: more
    #: muscle is left, and some hiss with it.
    muscle_max_power_ratio: float = 12
    #: No source gives a channel this multiple of its three nearest neighbours' power, in a band
    #: that muscle spares. Higher: a rhythm on one electrode alone is more often `doubtful`.
    isolated_power_ratio: float = 200
    #: A channel has `drift` if this share of what it holds below 1 Hz is residual...
    drift_residual_share: float = 0.4
    #: ...and that residual is this multiple of a typical channel's power there...
    drift_size_ratio: float = 5
    #: ...and this multiple of its neighbours' residuals, and more than in any faster band. Higher,
    #: for any of the three: slighter sweat is left, and focal slowing is spared more surely.
    drift_power_ratio: float = 25
    #: From this multiple of its neighbours' residuals, any share will do. Higher: more sweat is
    #: left in short recordings.
    drift_alone_power_ratio: float = 300
    #: A faulty channel's frequencies are rebuilt where it is off by this multiple of what a repair
    #: would miss (`spectrum.spoiled_hertz`). At 2 they break even. Higher: narrower bands.
    spoiled_power_ratio: float = 2.5

    # ---- A wrong gain, and hum: `channels.find_noisy`

    #: A channel is `noisy` at this multiple of its neighbours' power in every band. Higher: more
    #: wrong gains are only `doubtful`.
    gain_power_ratio: float = 16
    #: From this multiple it is `doubtful`, as a gap in the skull does the same. Higher: fewer are
    #: listed.
    doubtful_gain_power_ratio: float = 6
    #: A gain lifts all bands alike: the most lifted by under this multiple of the least. Higher:
    #: focal activity is more often taken for a gain.
    gain_max_spread_ratio: float = 5
    #: A broken channel with more residual than this in every band has noise, not a gain. Higher:
    #: more noise is described as a gain.
    gain_max_residual_share: float = 0.6
    #: A strong source lifts the nearest channels too. If they have over this multiple of the median
    #: channel's power, the gain is only `doubtful`. Higher: such sources are spared less.
    gain_max_neighbour_power_ratio: float = 3
    #: `hum` needs this multiple of the neighbours' power at 50 and 60 Hz. Higher: less is listed.
    hum_power_ratio: float = 25
    #: It needs this multiple of its own power in the band below. Higher: only a purer line counts.
    hum_peak_power_ratio: float = 8
    #: It needs this multiple of the median channel's EEG power. Higher: only louder hum counts.
    hum_eeg_power_ratio: float = 0.5

    # ---- Bridged pairs: `channels.find_bridges`

    #: A pair is `bridged` if its difference has this many times less power than is typical at that
    #: distance. Higher: more bridges are only `doubtful`.
    bridge_power_ratio: float = 25
    #: From this many times less it is `doubtful`. Higher: fewer slight bridges are listed.
    doubtful_bridge_power_ratio: float = 9
    #: The least alike band may fall short of those limits by this factor. Higher: a pair that
    #: shares only some bands is more often called bridged.
    bridge_worst_band_ratio: float = 4
    #: The difference must be under this multiple of the median channel's residual. Higher: two
    #: electrodes over one large source are more often called bridged.
    bridge_residual_power_ratio: float = 1

    # ---- The baseline of bursts: `coarse.learn_baseline`

    #: Readable channels without which only clipping is looked for. Higher: small caps get no
    #: search. It must be at least 4: a channel and three neighbours.
    burst_min_channels: int = 4
    #: A baseline is a median over time, but at most this multiple of the lower quartile. Higher: a
    #: channel that is faulty half of the time hides more of its own bursts.
    baseline_max_power_ratio: float = 3
    #: A channel's extreme value is the amplifier's limit if it stays there for this share of the
    #: time. Higher: rarer clipping is missed.
    clipped_time_share: float = 0.003

    # ---- Whether an event has a field: `bursts.project_on_neighbours`

    #: Channels from across the cap, whose median stands in for the reference. Higher: a steadier
    #: reference, and a slower search.
    n_far_neighbours: int = 8
    #: An electrode with so many others in its bipolar chain is compared with those alone. Higher:
    #: more pops in a chain seem to have a field, and are left.
    chain_min_neighbours: int = 6
    #: The depth of the shallowest source. A radial dipole this deep gives 17% of its peak at 6 cm,
    #: about as one at the cortex's surface does in a four-shell sphere. Higher: wider fields are
    #: expected, so more focal activity is taken for a fault.
    source_depth_m: float = 0.04
    #: A neighbour shows a field if it has this multiple of what that source would give it...
    field_expected_ratio: float = 0.5
    #: ...but never less than this share of the event...
    field_min_share: float = 0.06
    #: ...while this share is always enough...
    field_sufficient_share: float = 0.15
    #: ...and it stands this far above its background. Higher, for any of the four: fewer events
    #: have a field, so more are repaired.
    field_standard_errors: float = 3
    #: A field is ruled out if the neighbours have under this multiple of what that source would
    #: give them. Higher: more swings and brief glitches are repaired.
    no_field_expected_ratio: float = 0.7

    # ---- Dropouts: `bursts.find_dropouts`

    #: A channel stands still under this multiple of its baseline variance, and of the others'.
    #: Higher: quiet EEG is taken for a dropout.
    dropout_power_ratio: float = 0.05**2
    #: Ticks of 0.125 s for which it must do so. Higher: shorter dropouts are missed.
    dropout_min_ticks: int = 2

    # ---- Pops, hiss and lone events: `bursts.find_fast_bursts`

    #: A tick is examined at all above this multiple of the baseline power of slopes. Higher: a
    #: faster search, which misses faint pops and hiss.
    candidate_power_ratio: float = 3.5
    #: An event with no field and no fault's waveform is `doubtful` above this multiple. Higher:
    #: fewer are listed, and kept out of their neighbours' repairs.
    lone_power_ratio: float = 50
    #: A pop jumps by this multiple of the baseline RMS of slopes...
    pop_slope_ratio: float = 7
    #: ...and of the baseline RMS of volts. Higher, for either: small pops are missed.
    pop_level_ratio: float = 6
    #: Within this time of the jump, nothing else may be steep. Higher: pops in busy EEG are missed.
    pop_calm_s: float = 0.15
    #: Steep means this share of the jump. Higher: sharp waves are more often taken for pops.
    pop_calm_share: float = 0.5
    #: A jump that comes back within this time may be a spike, and is a pop only if a field is ruled
    #: out. Higher: more pops that decay fast are left.
    pop_hold_s: float = 0.07
    #: It has come back once it is under this share of its size. Higher: more pops are left.
    pop_hold_share: float = 0.3
    #: Like jumps within this time on either side are the edges of a rhythm. Higher: more runs of
    #: pops are spared as rhythms. Keep it under `burst_max_ticks`, which sets the margins.
    train_s: float = 0.7
    #: A like jump has this share of the size, and the same sign. Higher: fewer runs are spared.
    train_size_share: float = 2 / 3
    #: Jumps that make a rhythm, the pop's own included. Higher: fewer runs are spared.
    train_min_jumps: int = 3
    #: A pop lasts until it has decayed to this share of its jump...
    pop_tail_share: float = 0.15
    #: ...or to this multiple of the baseline RMS. Higher, for either: shorter spans.
    pop_tail_level_ratio: float = 2
    #: Ticks for which a pop is followed, and on each side of a swing. Higher: longer spans can be
    #: found, and every segment is read with wider margins.
    burst_max_ticks: int = 14
    #: Hiss has this multiple of the baseline power of slopes, on the coarse grid...
    hiss_power_ratio: float = 12
    #: ...or at the full rate, where white noise shows more. Higher, for either: faint hiss is left.
    hiss_full_rate_power_ratio: float = 24
    #: Hiss also has this multiple of the residual of the quietest of three neighbours, since a
    #: discharge on a flat background lifts all of them. Higher: hiss in busy EEG is left.
    hiss_neighbour_power_ratio: float = 4
    #: The tick has this multiple of the power of the frame around it, or it only borders on the
    #: hiss. Higher: hiss is found in fewer of its ticks.
    hiss_tick_power_ratio: float = 0.5
    #: Hiss extends as far as squared slopes reach this share of the tick's. Higher: shorter spans.
    hiss_edge_share: float = 0.5
    #: Three bands that hiss must fill: below muscle, above most rhythms, and below mains. Higher:
    #: the first band takes in muscle, which is then taken for hiss.
    hiss_band_edges_hz: tuple[float, float, float, float] = (2, 14, 26, 40)
    #: The first band's density is this multiple of the others'. Higher: muscle is spared more
    #: surely, and more hiss is left.
    hiss_low_band_power_ratio: float = 0.2
    #: The upper two bands' densities are each this multiple of the other. Higher: only whiter
    #: noise counts.
    hiss_balance_power_ratio: float = 0.15
    #: Noise that fills half of the frame has at most this kurtosis. Higher: spikes pass for hiss.
    hiss_max_kurtosis: float = 6
    #: No three adjacent bins hold this share of the power. Higher: rhythms pass for hiss.
    hiss_max_peak_share: float = 0.55

    # ---- Slow swings: `bursts.find_swings`

    #: A swing has this multiple of the baseline variance of a second. Higher: small ones are left.
    swing_power_ratio: float = 15
    #: It is slower than this, where delta begins. Higher: focal delta is taken for a swing.
    swing_max_hz: float = 0.5
    #: This share of its power is that slow. Higher: fewer are found.
    swing_slow_share: float = 0.7
    #: It extends as far as it has this share of its peak. Higher: shorter spans.
    swing_edge_share: float = 0.3

    # ---- Isolated waves: `bursts.find_swings`

    #: A field is impossible if the neighbours have under this multiple of what the shallowest
    #: source would give them. Higher: focal discharges are more often taken for a fault.
    isolated_expected_ratio: float = 0.3
    #: Three neighbours must be this near. Higher: it is also tried on sparser caps.
    isolated_max_distance_m: float = 0.075
    #: The wave must have this peak-to-peak range. Higher: smaller ones are only `doubtful`.
    isolated_min_range_v: float = 150e-6
    #: Below this frequency, where muscle is weak, or in one peak...
    isolated_max_hz: float = 20
    #: ...lies this share of its power. Higher: muscle is spared more surely, and fewer are mended.
    isolated_wave_share: float = 0.7

    # ---- Huge swings: `gross.find_huge`, above `max_range_v`

    #: One lasts while the channel is off its level by this share of the peak...
    huge_edge_share: float = 0.03
    #: ...or, if it fades away, by this multiple of its usual RMS. Higher, for either: less of it.
    huge_tail_ratio: float = 8

    # ---- A loose electrode: `gross.find_loose`, and `findings.Detections.listed`

    #: Its residual has this multiple of its quiet power, below 4 Hz...
    loose_step_power_ratio: float = 3
    #: ...and this multiple in its slopes...
    loose_slope_power_ratio: float = 2.5
    #: ...and below 4 Hz this multiple of a typical channel's whole power...
    loose_size_ratio: float = 0.5
    #: ...and its neighbours leave this share unpredicted, in every band. Higher, for any of the
    #: four: slighter noise is left.
    loose_residual_share: float = 0.55
    #: It must last this long. Higher: brief spells are left to the rules for pops and hiss.
    loose_min_s: float = 3
    #: Gaps up to this long are part of it. Higher: more is rebuilt between two spells.
    loose_max_gap_s: float = 8
    #: Gaps are closed only if the noise was seen in this share of the spell that this makes.
    #: Higher: more is kept between bursts, and slight noise is followed less well.
    loose_seen_share: float = 0.5

    # ---- Lost and loud stretches: `gross.find_stretches`

    #: A moment is `lost` if under this share of the working channels is sound. Higher: fewer are
    #: rebuilt from what little is left.
    lost_sound_share: float = 0.3
    #: A blackout lasts at least so many ticks. Higher: brief ones are not listed.
    blackout_min_ticks: int = 2
    #: A loud moment up to this long is part of the lost stretch that it touches. Higher: more time
    #: is rejected beside what is lost.
    lost_edge_s: float = 0.5
    #: A second is `loud` if the median channel has this multiple of its usual power. Higher: fewer
    #: blinks and seizures are listed, and `reject` leaves smaller movements in.
    loud_power_ratio: float = 16
    #: It extends as far as it has this share of that power. Higher: shorter stretches.
    loud_edge_share: float = 0.25

    # ---- Short epochs: `bursts.BurstDetector._whole_trials`

    #: A piece up to this long is a trial. Higher: longer epochs can lose a channel whole.
    trial_max_s: float = 2.5
    #: Hiss or a swing in this share of a trial takes all of it. Higher: more are mended in part.
    trial_spoiled_share: float = 1 / 3

    # ---- The verdict: `verdict.judge`

    #: What is doubtful, loud or roughly repaired needs a look once it covers this share of the
    #: time, or of one channel's. Higher: more recordings are called good.
    look_time_share: float = 0.05
    #: So does one rough repair that lasts this long. Higher: longer ones pass.
    look_rough_s: float = 1
    #: So does a repair of more than this share of the channels, or of the time if it is rejected.
    #: Higher: recordings with less of their own are called good.
    look_replaced_share: float = 0.25
    #: A recording is unusable if more than this share of its time is lost or rejected, or of its
    #: channels broken and left. Higher: more such recordings only need a look.
    unusable_share: float = 0.5

    # ---- Streams: `stream.StreamDetector`

    #: Hops of 0.25 s that are judged together, at least 3. Higher: steadier and later decisions.
    stream_window_hops: int = 3
    #: Failing windows, a hop apart, after which a channel is taken over. Higher: later, and less
    #: often for a passing event.
    stream_failing_windows: int = 4
    #: Sound windows in a row after which it is given back. Higher: it stays rebuilt for longer.
    stream_recovering_windows: int = 8
    #: A channel's typical range moves this share of the way to each sound window's...
    stream_range_update_share: float = 0.02
    #: ...which counts as at most this multiple of it. Higher, for either: it follows loud spells
    #: sooner, after which quiet EEG can seem flat.
    stream_range_max_ratio: float = 2
    #: A channel is `saturated` if it rests at its highest or lowest value for this share of a
    #: window...
    stream_clipped_share: float = 0.1
    #: ...and for this multiple of the median channel's time. Higher, for either: light clipping is
    #: missed.
    stream_clipped_ratio: float = 3
    #: A channel is `noisy` if its residual is this multiple of what the calibration expects...
    stream_noisy_power_ratio: float = 20
    #: ...and of the median channel's power. Higher, for either: only louder noise is taken over.
    stream_min_residual_power_ratio: float = 0.5
    #: To be given back, it must be this many times under one of those limits. Higher: it stays
    #: rebuilt for longer, and flickers less.
    stream_recovery_ratio: float = 2
    #: The nearest channels, which are tested for the same signal. Higher: more is spared.
    stream_n_neighbours: int = 6
    #: A channel is spared if a neighbour has this share of its signal...
    stream_field_share: float = 0.05
    #: ...at this correlation. Higher, for either: focal activity is more often taken over.
    stream_field_correlation: float = 0.6
    #: Slighter noise and a wrong gain are judged over so many windows, a hop apart. Higher: they
    #: are found later, and passing events are spared more surely.
    stream_lasting_windows: int = 8

    # ---- Steps in a stream: `stream.StepDetector`

    #: A step is a change within this time...
    stream_step_s: float = 0.02
    #: ...by this multiple of the channel's RMS, and of its usual changes...
    stream_step_ratio: float = 5
    #: ...and by this much. Higher, for either: smaller steps reach the rebuilt channels.
    stream_step_min_v: float = 100e-6
    #: If two neighbours have this share of it, it may be a spike. Higher: more spikes are kept out
    #: of the rebuilt channels.
    stream_step_share: float = 0.1
    #: The channel serves again once its level has held for this long, to within its RMS. Higher:
    #: less of a slow decay reaches the rebuilt channels, which lack a neighbour for longer.
    stream_settle_s: float = 1


DEFAULT_CONFIG = DetectionConfig()
