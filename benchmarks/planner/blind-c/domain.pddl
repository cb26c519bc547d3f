;; A service robot on a hospital ward. Model-written.
(define (domain ward-robot)
  (:requirements :strips :typing :negative-preconditions :universal-preconditions)
  (:types place item patient - object room - place medicine supply - item)
  (:constants corridor - place)
  (:predicates
    (robot-at ?p - place)
    (connected ?a ?b - place)
    (at ?i - item ?p - place)
    (carrying ?i - item)
    (tray-free)
    (patient-in ?x - patient ?r - room)
    (has ?x - patient ?i - item)
    (allergic ?x - patient ?m - medicine)
    (temperature-taken ?x - patient)
    (lights-on ?r - room)
    (disinfected ?r - room)
    (locked ?p - place)
    (badge-opens ?p - place))

  (:action go
    :parameters (?from ?to - place)
    :precondition (and (robot-at ?from) (connected ?from ?to) (not (locked ?to)))
    :effect (and (robot-at ?to) (not (robot-at ?from))))

  (:action unlock
    :parameters (?r - room)
    :precondition (and (robot-at corridor) (locked ?r) (badge-opens ?r))
    :effect (and (not (locked ?r))))

  (:action lock
    :parameters (?r - room)
    :precondition (and (robot-at corridor) (not (locked ?r)) (badge-opens ?r))
    :effect (and (locked ?r)))

  (:action pick-up
    :parameters (?i - item ?r - room)
    :precondition (and (robot-at ?r) (at ?i ?r) (tray-free))
    :effect (and (carrying ?i) (not (at ?i ?r)) (not (tray-free))))

  (:action put-down
    :parameters (?i - item ?r - room)
    :precondition (and (robot-at ?r) (carrying ?i))
    :effect (and (at ?i ?r) (tray-free) (not (carrying ?i))))

  (:action give
    :parameters (?i - supply ?x - patient ?r - room)
    :precondition (and (robot-at ?r) (patient-in ?x ?r) (carrying ?i))
    :effect (and (has ?x ?i) (tray-free) (not (carrying ?i))))

  (:action dispense
    :parameters (?m - medicine ?x - patient ?r - room)
    :precondition (and (robot-at ?r) (patient-in ?x ?r) (carrying ?m) (lights-on ?r) (not (allergic ?x ?m)))
    :effect (and (has ?x ?m) (tray-free) (not (carrying ?m))))

  (:action take-temperature
    :parameters (?x - patient ?r - room)
    :precondition (and (robot-at ?r) (patient-in ?x ?r) (not (temperature-taken ?x)))
    :effect (and (temperature-taken ?x)))

  (:action switch-on-lights
    :parameters (?r - room)
    :precondition (and (robot-at ?r) (not (lights-on ?r)))
    :effect (and (lights-on ?r)))

  (:action switch-off-lights
    :parameters (?r - room)
    :precondition (and (robot-at ?r) (lights-on ?r))
    :effect (and (not (lights-on ?r))))

  (:action disinfect
    :parameters (?r - room)
    :precondition (and (robot-at ?r) (tray-free) (not (disinfected ?r))
                       (forall (?x - patient) (not (patient-in ?x ?r))))
    :effect (and (disinfected ?r))))
